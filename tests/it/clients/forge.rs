//! git and gh.

use super::{Lab, REASON, injecting, typed};
use crate::{
    git,
    harness::{Ran, SECRET, Scratch, Seen, Setup, body},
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
