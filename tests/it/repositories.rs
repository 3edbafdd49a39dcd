//! `push` rules, `--repo` and `--push`, with real git against `git http-backend`.

mod options;
pub mod push;
mod routes;

use std::sync::Arc;

use http::Response;

use crate::{
    git::backend,
    harness::{Corporate, Origin, Ran, SECRET, Scratch, Setup, Speaks, Standin, body},
};

/// A proxy for which every host is one mock forge, with the repositories `acme/app` and `acme/other`.
struct Lab {
    standin: Standin,
    origin: Origin,
    server: Arc<Scratch>,
    _corporate: Corporate,
}

impl Lab {
    async fn start(setup: Setup) -> Self {
        let server = Arc::new(Scratch::new());
        let script = "
            git init -q -b main seed && cd seed
            for n in 1 2; do git -c user.name=a -c user.email=a@example.com commit -qm $n --allow-empty; done
            for name in app other; do git clone -q --bare . ../acme/$name.git; done
            git config --global receive.advertisePushOptions true
            git config --global receive.certNonceSeed seed";
        Ran::of(server.command("sh").args(["-ec", script])).await.success();
        let repositories = server.clone();
        let origin = Origin::replying(Speaks::Http2, move |seen| {
            let path = seen.uri.path();
            if path.starts_with("/acme/") && !path.contains("/info/lfs/") {
                return backend(&repositories, seen);
            }
            let next = "<https://api.github.com/repositories/77/pulls?page=2>; rel=\"next\"";
            Response::builder()
                .header("link", next)
                .body(body(r#"{"owner":{"id":5},"id":42}"#))
                .unwrap()
        });
        let origin = origin.await;
        let corporate = Corporate::before(&origin).await;
        let setup = setup.env("GH_TOKEN", SECRET).env("GITLAB_TOKEN", SECRET);
        let standin = setup.args(&["--upstream-proxy", &corporate.url()]).start().await;
        let identity = "[user]\nname = agent\nemail = agent@example.com\n";
        standin.scratch().write(".gitconfig", identity);
        Self { standin, origin, server, _corporate: corporate }
    }

    /// Clones `acme/app`, and makes a commit there.
    async fn clone_from(&self, host: &str, options: &str) {
        let script = format!(
            "git clone -q {options} https://{host}/acme/app.git\ngit -C app commit -qm 3 --allow-empty"
        );
        self.standin.sandbox(&script).await.success();
    }

    async fn in_clone(&self, script: &str) -> Ran {
        self.standin.sandbox(&format!("cd app\n{script}")).await
    }

    /// What git prints of a push that must be rejected, and change nothing.
    async fn rejected(&self, arguments: &str) -> String {
        let before = self.refs().await;
        let printed = self.in_clone(&format!("git push {arguments}")).await.failure(1);
        assert!(
            printed.contains("! [remote rejected]") && !printed.contains("RPC failed"),
            "{printed}"
        );
        assert_eq!(self.refs().await, before);
        printed
    }

    /// Each ref of `acme/app` on the forge, with its commit's message.
    async fn refs(&self) -> String {
        let list = ["-C", "acme/app.git", "for-each-ref", "--format=%(refname:short)=%(subject)"];
        Ran::of(self.server.command("git").args(list)).await.success().trim().replace('\n', " ")
    }
}
