//! What a person sees of the traffic, and how they answer what waits for them.

mod answer;

use serde_json::Value;
use tokio::task::JoinHandle;

use crate::harness::{Corporate, Origin, Setup, Speaks, Standin, eventually, post};

/// A proxy for which every host's name leads to one mock origin.
struct Scene {
    standin: Standin,
    origin: Origin,
    _corporate: Corporate,
}

impl Scene {
    async fn start(setup: Setup) -> Self {
        let origin = Origin::start(Speaks::Http1).await;
        let corporate = Corporate::before(&origin).await;
        let standin = setup.args(&["--upstream-proxy", &corporate.url()]).start().await;
        Self { standin, origin, _corporate: corporate }
    }

    /// Sends a POST that has to wait. Gives its line of `pending --json`, and its status to come.
    async fn held(&self, host: &str, path: &str) -> (Value, JoinHandle<u16>) {
        let mut client = self.standin.client_of(&format!("{host}:443"), Speaks::Http1).await;
        let request = post(path);
        let status = tokio::spawn(async move { client.send(request).await.status });
        let pending = eventually("the request to wait", async || {
            let listed = self.standin.scratch().run(&["pending", "--json"]).await.success();
            objects(&listed).into_iter().find(|pending| pending["path"] == path)
        });
        (pending.await, status)
    }
}

fn objects(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
