//! git and gh.

use super::{Lab, REASON, injecting, typed};
use crate::{
    git,
    harness::{Origin, Ran, SECRET, Scratch, Seen, Setup, Speaks, body},
};

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn git_clones_and_pushes_with_no_setup_even_from_an_ssh_remote() {
    let setup = injecting("{ host: forge.example, git: x-access-token }");
    let server = Scratch::new();
    let init = ["init", "--bare", "--initial-branch", "main", "served.git"];
    Ran::of(server.command("git").args(init)).await.success();
    let lab = Lab::demanding_key(setup, move |seen| git::backend(&server, seen)).await;
    // Over git's 1 MiB buffer, so that the push is chunked.
    let script = "
        git clone https://$host/served.git first
        head -c 3000000 /dev/urandom >first/large
        git -C first add large
        git -C first -c user.name=agent -c user.email=agent@example.com commit --quiet -m pushed
        git -C first push --quiet origin HEAD:main
        git clone git@$host:served.git second
        cmp first/large second/large
        git -C second log --format=%s";
    assert_eq!(lab.check("forge.example", script, REASON).await, "pushed\n");
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn gh() {
    let policy = "credentials: [{ service: github, env: GH_TOKEN, inject: [api.github.com] }]";
    let user = |_: &Seen| typed("application/json", body(r#"{"login": "agent"}"#));
    let lab = Lab::demanding_key(Setup::policy(policy).env("GH_TOKEN", SECRET), user).await;
    let script = "gh api https://$host/user --jq .login";
    assert_eq!(lab.check("api.github.com", script, REASON).await, "agent\n");
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn the_github_policy_takes_the_login_of_gh() {
    let setup = Setup::new().args(&["-p", "github"]);
    let login = format!("github.com:\n  user: agent\n  oauth_token: {SECRET}\n");
    setup.scratch.write(".config/gh/hosts.yml", login);
    setup.scratch.write(".config/gh/config.yml", "version: \"1\"\n");
    let user = |_: &Seen| typed("application/json", body(r#"{"login": "agent"}"#));
    let lab = Lab::demanding_key(setup, user).await;
    let script = "gh api https://$host/user --jq .login";
    assert_eq!(lab.check("api.github.com", script, REASON).await, "agent\n");
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn the_github_policy_clones_but_does_not_push_with_no_token() {
    let server = Scratch::new();
    Ran::of(server.command("git").args(["init", "--bare", "acme/app.git"])).await.success();
    let origin =
        Origin::replying(Speaks::Http2, move |seen| git::public_backend(&server, seen)).await;
    let lab = Lab::start(Setup::new().args(&["-p", "github"]), origin).await;
    let script = "
        git clone --quiet https://$host/acme/app.git
        git -C app -c user.name=agent -c user.email=agent@example.com commit -q --allow-empty -m new
        echo cloned
        git -C app push origin HEAD:main";
    let ran = lab.run("github.com", script).await;
    assert!(ran.stdout == "cloned\n" && ran.status != Some(0), "{ran:?}");
    assert!(!lab.origin.seen().iter().any(|seen| seen.uri.path().ends_with("git-receive-pack")));
}
