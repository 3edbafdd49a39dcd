//! `--repo` and `--push` as a person gives them, and as git meets them.

use super::Lab;
use crate::harness::{Ran, SECRET, Scratch, Setup, Speaks, get, post};

async fn with_remote(scratch: &Scratch, url: &str) {
    let script = "git init -q . && git config remote.origin.url \"$0\"";
    Ran::of(scratch.command("sh").args(["-ec", script, url])).await.success();
}

#[tokio::test]
async fn git_reaches_only_the_working_folders_repository_and_the_named_branches() {
    let setup = Setup::new().args(&["--repo", ".", "--push", "agent/**"]);
    with_remote(&setup.scratch, "git@github.com:Acme/app.git").await;
    let lab = Lab::start(setup).await;
    assert!(
        lab.standin
            .log()
            .contains("secret github is for acme/app, and can move only refs/heads/agent/**")
    );
    lab.clone_from("github.com", "").await;
    lab.in_clone("git push origin HEAD:agent/a HEAD:agent/b && git push origin :agent/b")
        .await
        .success();
    assert_eq!(lab.refs().await, "agent/a=3 main=2");
    assert!(
        lab.rejected("origin HEAD:main")
            .await
            .contains("fix: start again with --push main as well")
    );

    with_remote(lab.standin.scratch(), "git@github.com:acme/other.git").await;
    lab.standin.scratch().run(&["reload"]).await.success();
    for command in ["git clone $other", "git push $other HEAD:agent/a"] {
        let ran =
            lab.in_clone(&format!("other=https://github.com/acme/other.git\n{command}")).await;
        let printed = ran.failure(128);
        assert!(
            printed.contains("the token is for acme/app, and not for the repository acme/other"),
            "{printed}"
        );
    }
    let seen = lab.origin.seen();
    let mut others = seen.iter().filter(|seen| seen.uri.path().contains("other")).peekable();
    assert!(others.peek().is_some() && others.all(|seen| seen.header("authorization").is_none()));
}

#[tokio::test]
async fn each_option_limits_git_without_the_other() {
    let lab = Lab::start(Setup::new().args(&["--repo", "acme/app", "--repo", "acme/third"])).await;
    lab.clone_from("github.com", "").await;
    lab.in_clone("git push origin HEAD:main").await.success();
    lab.in_clone("git push https://github.com/acme/other.git HEAD:main").await.failure(128);

    let lab = Lab::start(Setup::new().args(&["-p", "github", "--push", "agent/*"])).await;
    lab.clone_from("github.com", "").await;
    lab.in_clone("git push https://github.com/acme/other.git HEAD:agent/a").await.success();
    lab.in_clone("git tag agent/a").await.success();
    lab.rejected("origin refs/tags/agent/a").await;
}

#[tokio::test]
async fn lfs_and_pushes_on_a_forges_own_host_are_held_to_the_repository_with_or_without_the_token()
{
    for (host, variable) in [("github.com", "GH_TOKEN"), ("gitlab.com", "GITLAB_TOKEN")] {
        let lab =
            Lab::start(Setup::new().args(&["--repo", &format!("https://{host}/acme/app")])).await;
        let key = format!("Bearer {}", lab.standin.variable(variable).unwrap());
        let mut client = lab.standin.client_of(&format!("{host}:443"), Speaks::Http2).await;
        for (request, expected) in [
            (post("/acme/APP.git/info/lfs/objects/batch").header("authorization", &key), 200),
            (post("/acme/app/info/lfs/locks/verify").header("authorization", &key), 200),
            (post("/acme/other.git/info/lfs/objects/batch").header("authorization", &key), 403),
            (post("/acme/app.wiki.git/git-receive-pack").header("authorization", &key), 403),
            (post("/acme/other.git/git-receive-pack"), 403),
            (get("/public/tool/releases"), 200),
        ] {
            let uri = request.uri_ref().unwrap().clone();
            assert_eq!(client.send(request).await.status, expected, "{host}{uri}");
        }
    }
}

#[tokio::test]
async fn explain_and_check_tell_what_the_options_leave() {
    let scratch = Scratch::new();
    let run = async |words: &str| {
        let mut command = scratch.standin(&Vec::from_iter(words.split(' ')));
        Ran::of(command.env("GH_TOKEN", SECRET).env("GITLAB_TOKEN", SECRET)).await
    };
    let explain = "explain --repo acme/app --push agent/** PUT api.github.com/repos/acme";
    assert!(run(&format!("{explain}/app/contents/a")).await.success().contains("judges each call"));
    let printed = run(&format!("{explain}/other/contents/a")).await.stdout;
    assert!(printed.starts_with("deny") && printed.contains("--repo=acme/other"), "{printed}");
    assert!(
        run(&format!("{explain}/app/pulls/1/merge"))
            .await
            .stdout
            .starts_with("deny ref_not_allowed")
    );

    let delete = explain.replace("PUT", "DELETE") + "/app/git/refs/heads";
    assert!(run(&format!("{delete}/main")).await.stdout.starts_with("deny ref_not_allowed"));
    run(&format!("{delete}/agent/old")).await.success();

    let printed =
        run("check --listen 127.0.0.1:0 -p github --repo gitlab.com/acme/team/app").await.success();
    for line in ["github is for no repository", "gitlab is for acme/team/app, and can move any ref"]
    {
        assert!(printed.contains(line), "{printed}");
    }
}

#[tokio::test]
async fn an_option_that_would_not_hold_stops_the_start() {
    let rival = "credentials: [{ service: mine, env: API_KEY, inject: [api.github.com] }]";
    for (policy, options, expected) in [
        ("allow: []", "--repo app", "write OWNER/NAME"),
        ("allow: []", "--repo .", "not in a git repository"),
        (
            "allow: []",
            "--repo https://github.com/acme/app/pull/1",
            "no forge in the policy can have",
        ),
        ("allow: []", "--repo git@work:acme/app", "no credential has a `forge` block for work"),
        ("allow: []", "--push agent/", "no branch can match it"),
        ("allow: []", "--push agent/**", "add --repo . or -p github or -p gitlab"),
        (
            "include: [github, gitlab]",
            "--services gitlab --repo github.com/acme/app",
            "no credential has",
        ),
        (rival, "--repo acme/app", "share a host"),
        (
            "allow: [{ host: 'ssh.github.com:443', tunnel: true }]",
            "--repo acme/app",
            "inside a tunnel",
        ),
    ] {
        let setup = Setup::policy(policy).env("GH_TOKEN", SECRET).env("GITLAB_TOKEN", SECRET);
        let printed = setup.args(&Vec::from_iter(options.split(' '))).refused().await;
        assert!(printed.contains(expected), "{options}: {printed}");
    }
}
