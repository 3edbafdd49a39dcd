//! The `push` key of an entry.

use bytes::Bytes;
use http::{Response, request::Builder};
use http_body_util::BodyExt;
use tokio::sync::mpsc;

use super::Lab;
use crate::{
    harness::{Got, Origin, Scratch, Setup, Speaks, body, data, fed_body, post, soon},
    masking::encode,
    steer::{answer, waiting},
};

const RULES: &str = "allow: ['refs/heads/agent/**'], ask: ['refs/tags/**'], deny: ['refs/*/kept']";
pub const AGENTS: &str = "push: { allow: ['refs/heads/agent/**'] }";

async fn lab(rules: &str, clone_options: &str) -> Lab {
    let inject = format!("{{ host: forge.example, git: x-access-token, push: {{ {rules} }} }}");
    let policy = format!("credentials: [{{ service: forge, env: API_KEY, inject: [{inject}] }}]");
    let lab = Lab::start(Setup::policy(&policy)).await;
    lab.clone_from("forge.example", clone_options).await;
    lab
}

/// The body of a push that creates this branch, up to the first bytes of its pack.
pub fn start_of_push(branch: &str) -> String {
    let command =
        format!("{} {} refs/heads/{branch}\0report-status", "0".repeat(40), "a".repeat(40));
    format!("{:04x}{command}0000PACK", command.len() + 4)
}

pub fn push() -> Builder {
    post("/app.git/git-receive-pack")
}

#[tokio::test]
async fn git_pushes_what_is_allowed_and_prints_why_the_rest_is_not() {
    let lab = lab(RULES, "").await;
    lab.in_clone("git push origin HEAD:agent/one HEAD:refs/heads/agent/a/b").await.success();
    assert_eq!(lab.refs().await, "agent/a/b=3 agent/one=3 main=2");

    let printed = lab.rejected("origin HEAD:agent/two HEAD:main").await;
    for expected in [
        "HEAD -> agent/two (standin: the ref refs/heads/main is not allowed, only refs/heads/agent/**",
        "HEAD -> main (standin: ",
        "(ref_not_allowed); fix: put \"refs/heads/main\" under `push.allow`",
    ] {
        assert!(printed.contains(expected), "{printed}");
    }
    lab.rejected("--atomic origin HEAD:agent/kept").await;
    assert!(lab.rejected("origin :agent/one").await.contains("set `delete: true`"));

    let judged: Vec<_> = (lab.standin.audit(15).await.iter())
        .filter_map(|line| {
            Some(format!("{} {}", line["reason"].as_str().unwrap_or("-"), line["refs"].as_str()?))
        })
        .collect();
    let expected = [
        "- refs/heads/agent/one, refs/heads/agent/a/b",
        "ref_not_allowed refs/heads/main, refs/heads/agent/two",
        "ref_not_allowed refs/heads/agent/kept",
        "ref_not_allowed delete refs/heads/agent/one",
    ];
    assert_eq!(judged, expected);
}

#[tokio::test]
async fn a_large_push_from_a_shallow_clone_is_probed_and_then_judged_over_either_http() {
    let lab = lab(&format!("{RULES}, delete: true"), "--depth 1").await;
    lab.in_clone("head -c 6000000 /dev/urandom >large && git add large && git commit -qm large")
        .await
        .success();
    for version in ["HTTP/1.1", "HTTP/2"] {
        lab.in_clone(&format!("git config http.version {version}")).await.success();
        assert!(lab.rejected("origin HEAD:main").await.contains("ref_not_allowed"));
    }
    assert!(lab.origin.seen().iter().any(|seen| seen.body == "0000"), "the probe passes");
    lab.in_clone("git push origin HEAD:agent/big && git push origin HEAD:agent/big")
        .await
        .success();
    assert_eq!(lab.refs().await, "agent/big=large main=2");
    assert!(
        lab.origin
            .seen()
            .iter()
            .any(|seen| seen.body.len() > 6_000_000 && seen.body[4..].starts_with(b"shallow "))
    );

    lab.rejected("origin :main").await;
    lab.in_clone("git push origin :agent/big").await.success();
    assert_eq!(lab.refs().await, "main=2");
}

#[tokio::test]
async fn a_push_option_passes_only_if_it_is_listed_and_a_signed_push_never() {
    let lab = lab(&format!("{RULES}, options: [ci.skip, 'topic=*']"), "").await;
    let printed = lab.rejected("-o ci.skip -o merge_request.auto_merge origin HEAD:agent/a").await;
    assert!(
        printed.contains("the push option `merge_request.auto_merge` is not allowed"),
        "{printed}"
    );

    let signer =
        "#!/bin/sh\ncat >/dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; echo signature";
    lab.standin.scratch().write("signer", signer);
    lab.in_clone("chmod +x ~/signer && git config gpg.program ~/signer").await.success();
    assert!(lab.rejected("--signed origin HEAD:agent/a").await.contains("--no-signed"));

    lab.in_clone("git push -o ci.skip -o topic=x origin HEAD:agent/a").await.success();
}

#[tokio::test]
async fn the_person_who_is_asked_sees_every_ref() {
    let lab = lab(RULES, "").await;
    lab.in_clone("git tag v1").await.success();
    let (printed, _) = tokio::join!(lab.rejected("origin v1"), answer(&lab.standin, &["reject"]));
    assert!(printed.contains("not_approved"), "{printed}");

    let person = async {
        waiting(&lab.standin, 1).await;
        let listed = lab.standin.scratch().run(&["pending"]).await.success();
        assert!(listed.contains("push refs/heads/agent/a, refs/tags/v1: POST"), "{listed}");
        answer(&lab.standin, &["approve"]).await
    };
    tokio::join!(lab.in_clone("git push origin HEAD:agent/a v1"), person).0.success();
    assert_eq!(lab.refs().await, "agent/a=3 main=2 v1=3");

    lab.in_clone("for n in $(seq 120); do git tag many-$n; done").await.success();
    let printed = lab.rejected("--tags origin").await;
    assert!(printed.contains("push fewer refs at a time"), "{printed}");
}

#[tokio::test]
async fn no_spelling_or_coding_of_a_push_gets_round_its_rules() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::injecting(&origin, AGENTS).start().await;
    let mut client = standin.client_of(&origin.authority(), Speaks::Http2).await;
    let (allowed, refused) = (start_of_push("agent/a"), start_of_push("main"));
    let gzip = || push().header("content-encoding", "gzip");
    for request in [
        post("/app/Git-Receive-Pack/"),
        post("/app/git%2Dreceive-pack;x"),
        post("/app%2Fgit-receive-pack.json"),
        post("/app?service=git-receive-pack"),
        post("/app").header("content-type", "application/x-git-receive-pack-request"),
        post("/app").header("x-original-url", "/app/git-receive-pack"),
        push().method("GET").header("x-http-method-override", "POST"),
    ] {
        let got = client.send_body(request, refused.clone()).await;
        assert_eq!(got.outcome(), (200, "ref_not_allowed"));
    }
    let got = client.send_body(gzip(), encode("gzip", refused.as_bytes()).await).await;
    assert!(
        got.text().starts_with("000eunpack ok\n")
            && got.text().contains("ng refs/heads/main standin: ")
    );
    let unreported = refused.replace("report-status", "agent=x/1.2.3");
    assert_eq!(client.send_body(push(), unreported).await.outcome(), (403, "ref_not_allowed"));

    let endless = format!("0034shallow {}", "a".repeat(40)).repeat(90_000);
    for (request, sent) in [
        (push(), Bytes::from(allowed.replace("PACK", &refused))),
        (push(), allowed[..50].to_owned().into()),
        (push().header("content-encoding", "br"), allowed.clone().into()),
        (gzip(), allowed.clone().into()),
        (gzip(), encode("gzip", endless.as_bytes()).await.into()),
        (push(), endless.into()),
    ] {
        assert_eq!(client.send_body(request, sent).await.outcome(), (403, "ambiguous_request"));
    }
    assert_eq!(origin.connections(), 0);

    let coded = Bytes::from(encode("gzip", allowed.as_bytes()).await);
    assert_eq!(client.send_body(gzip(), coded.clone()).await.outcome(), (200, ""));
    assert_eq!(origin.last().body, coded);
    assert_eq!(
        client.send_body(post("/app.git/git-upload-pack"), "any").await.outcome(),
        (200, "")
    );
}

#[tokio::test]
async fn a_push_streams_and_a_reload_stops_it_only_if_it_could_now_be_refused() {
    let (arrived, mut arrivals) = mpsc::unbounded_channel();
    let origin = Origin::streaming(Speaks::Http1, move |request| {
        let (arrived, mut content) = (arrived.clone(), request.into_body());
        async move {
            while let Some(Ok(_)) = content.frame().await {
                let _ = arrived.send(());
            }
            Response::new(body("ok"))
        }
    });
    let origin = origin.await;
    let policy = |rules| format!("allow: [{{ host: '{}', {rules} }}]", origin.authority());
    let standin = Setup::policy(&policy("")).start().await;
    for (reloaded, expected) in [
        (AGENTS, (403, "ambiguous_request")),
        ("push: { allow: ['refs/heads/**'] }", (200, "")),
        ("push: { allow: [refs/heads/other] }", (200, "ref_not_allowed")),
    ] {
        while arrivals.try_recv().is_ok() {}
        let mut client = standin.client_of(&origin.authority(), Speaks::Http2).await;
        let (feed, sent) = fed_body();
        let sender = async {
            for piece in start_of_push("agent/a").as_bytes().chunks(7) {
                feed.send(data(piece.to_vec())).await.unwrap();
            }
            soon("the start of the push", arrivals.recv()).await;
            standin.reload(&policy(reloaded)).await.success();
            let _ = feed.send(data("the rest")).await;
            drop(feed);
        };
        let got = Got::read(tokio::join!(client.begin(push(), sent), sender).0.unwrap()).await;
        assert_eq!(got.outcome(), expected, "{reloaded}");
    }
}

#[tokio::test]
async fn a_rule_that_could_match_no_ref_does_not_load() {
    let scratch = Scratch::new();
    for (rules, expected) in [
        ("{ allow: ['*'], deny: [main] }", "write a ref in full: \"refs/heads/main\""),
        ("{ allow: ['refs/heads/agent/'] }", "no ref can match"),
        ("{ deny: [refs/heads/main] }", "this would refuse every ref"),
        ("", "this would refuse every ref"),
    ] {
        scratch.write("policy.yaml", format!("allow:\n  - host: forge.example\n    push: {rules}"));
        let ran = scratch.run(&["explain", "-p", "policy.yaml", "GET", "forge.example"]).await;
        let printed = ran.failure(2);
        assert!(printed.contains("policy.yaml:3") && printed.contains(expected), "{printed}");
    }
}
