//! `allow`, for a proxy that `serve` runs.

use super::Scene;
use crate::harness::{Ran, Scratch, Setup, Speaks, get};

impl Scene {
    async fn allow(&self, words: &str) -> Ran {
        let words: Vec<_> = ["allow"].into_iter().chain(words.split(' ')).collect();
        self.standin.scratch().run(&words).await
    }
}

#[tokio::test]
async fn a_host_is_allowed_at_once_outlasts_a_reload_and_can_be_taken_back() {
    let scene = Scene::start(Setup::policy("allow: [docs.example]")).await;
    let mut client = scene.standin.client_of("wiki.example:443", Speaks::Http2).await;
    assert_eq!(client.send(get("/")).await.status, 403);

    scene.standin.scratch().write("policy.yaml", "allow: [unread.example]");
    let said = scene.allow("Wiki.Example --read-only").await.success();
    assert_eq!(said, "allowed wiki.example (read-only) until the proxy ends\n");
    assert_eq!(client.send(get("/")).await.status, 200);
    assert_eq!(scene.send("POST wiki.example/").await, 403);
    assert_eq!(scene.send("GET unread.example/").await, 403);

    scene.allow("wiki.example").await.success();
    scene.output(&["reload"]).await;
    assert_eq!(scene.send("POST wiki.example/").await, 200);
    insta::assert_snapshot!(scene.allow("--list").await.success(), @r"
    ALLOWED       WHERE
    wiki.example  until the proxy ends
    ");

    scene.allow("--remove wiki.example").await.success();
    assert_eq!(client.send(get("/")).await.status, 403);
    assert!(scene.allow("--remove unread.example").await.failure(1).contains("is not in"));
    assert_eq!(scene.send("GET unread.example/").await, 200);
    assert!(scene.allow("--forward 5432").await.failure(1).contains("does not run the sandbox"));
}

#[tokio::test]
async fn deny_still_wins_and_the_placeholder_stays_a_placeholder() {
    let policy = "
deny: [ads.example]
credentials: [{ service: api, env: API_KEY, inject: [api.example] }]";
    let scene = Scene::start(Setup::policy(policy)).await;
    assert!(scene.allow("ads.example").await.failure(1).contains("`deny` entry `ads.example`"));
    scene.allow("*.example").await.success();
    let mut denied = scene.standin.client_of("ads.example:443", Speaks::Http1).await;
    let got = denied.send(get("/")).await;
    assert_eq!(got.outcome(), (403, "denied_by_rule"));
    assert!(!got.text().contains("standin allow"));

    assert_eq!(scene.send("GET new.example/").await, 200);
    let mut client = scene.standin.client_of("new.example:443", Speaks::Http1).await;
    client.send(get("/").header("authorization", scene.standin.bearer())).await;
    assert!(!format!("{:?}", scene.origin.last().headers).contains(crate::harness::SECRET));
}

#[tokio::test]
async fn the_command_in_a_refusal_works_as_it_stands_but_not_from_the_sandbox() {
    let setup = Setup::new().args(&["--allow", "docs.example", "--state", "my state"]);
    let scene = Scene::start(setup).await;
    let mut client = scene.standin.client_of("wiki.example:8443", Speaks::Plain).await;
    let got = client.send(get("http://wiki.example:8443/")).await;
    let command = got.text().split('`').nth(1).unwrap();
    let script = format!("standin() {{ '{}' \"$@\"; }}; {command}", crate::harness::binary());
    assert!(scene.standin.sandbox(&script).await.failure(1).contains("this is the sandbox"));
    let pasted = Ran::of(scene.standin.scratch().command("sh").args(["-c", &script])).await;
    assert_eq!(pasted.success(), "allowed wiki.example:8443 until the proxy ends\n");
    assert_eq!(
        scene
            .standin
            .client_of("wiki.example:8443", Speaks::Http1)
            .await
            .send(get("/"))
            .await
            .status,
        200
    );
}

#[tokio::test]
async fn what_a_person_approved_reaches_suggest_and_allow_releases_what_waits() {
    let scene = Scene::start(Setup::policy("ask: [forge.example]").args(&["--ask"])).await;
    for (host, path) in [("wiki.example", "/edit"), ("forge.example", "/merge")] {
        let (pending, status) = scene.held(host, path).await;
        scene.output(&["approve", pending["id"].as_str().unwrap()]).await;
        assert_eq!(status.await.unwrap(), 200);
    }
    scene.standin.audit(2).await;
    let draft = scene.output(&["suggest", "--hosts"]).await;
    assert!(draft.ends_with("allow:\n  - \"wiki.example:443\" # 1 approved\n"), "{draft}");

    let (_, unlisted) = scene.held("new.example", "/one").await;
    scene.held("forge.example", "/two").await;
    scene.allow("new.example forge.example").await.success();
    assert_eq!(unlisted.await.unwrap(), 200);
    assert!(scene.output(&["pending"]).await.contains("/two"));
}

#[tokio::test]
async fn bad_input_is_refused_with_its_fix_and_nothing_is_kept() {
    let scratch = Scratch::new();
    for (words, fix) in [
        (&["a.example", "https://docs.example/guide"][..], "write `docs.example`"),
        (&["db.example", "--tunnel"], "name its port"),
        (&["a.example:0"], "1 to 65535"),
        (&["--forward", "70000"], "65535"),
        (&["--remove"], "required"),
    ] {
        let said = scratch.run(&[&["allow"], words].concat()).await.failure(2);
        assert!(said.contains(fix), "{said}");
    }
    assert_eq!(scratch.run(&["allow", "--list"]).await.success(), "");
}
