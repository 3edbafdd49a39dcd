//! What a person sees of the traffic, and how they answer what waits for them.

mod allow;
mod answer;
mod log;
mod monitoring;
mod runs;
#[cfg(target_os = "linux")]
mod sessions;
mod suggest;
mod watch;

use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::harness::{Corporate, Origin, Setup, Speaks, Standin, eventually, post};

const STATE: &str = ".local/state/standin/default";
/// A run's id, but for its last number.
const RUN: &str = "20260102-030405-678-";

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

    /// Sends a request written as `METHOD host/path`, and gives its status.
    async fn send(&self, request: &str) -> u16 {
        let (method, url) = request.split_once(' ').unwrap();
        let (host, path) = url.split_at(url.find('/').unwrap());
        let mut client = self.standin.client_of(&format!("{host}:443"), Speaks::Http1).await;
        client.send(http::Request::builder().method(method).uri(path)).await.status
    }

    /// The standard output of a command that must succeed.
    async fn output(&self, args: &[&str]) -> String {
        self.standin.scratch().run(args).await.success()
    }

    /// Sends a POST that has to wait. Gives its line of `pending --json`, and its status to come.
    async fn held(&self, host: &str, path: &str) -> (Value, JoinHandle<u16>) {
        let mut client = self.standin.client_of(&format!("{host}:443"), Speaks::Http1).await;
        let request = post(path);
        let status = tokio::spawn(async move { client.send(request).await.status });
        let pending = eventually("the request to wait", async || {
            let listed = self.output(&["pending", "--json"]).await;
            objects(&listed).into_iter().find(|pending| pending["path"] == path)
        });
        (pending.await, status)
    }
}

fn objects(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// An audit line as standin writes it, for a GET that was allowed or found no rule.
fn audit_line(decision: &str, host: &str, path: &str) -> String {
    let mut line = json!({
        "time": "2026-01-02T03:04:05.678Z", "decision": decision, "method": "GET", "host": host,
        "port": 443, "path": path, "status": 200, "services": [], "bytes_up": 1, "bytes_down": 2, "ms": 3,
    });
    if decision == "deny" {
        line["status"] = 403.into();
        line["reason"] = "host_not_allowed".into();
        line["fix"] = format!("--allow {host}").into();
    }
    format!("{line}\n")
}
