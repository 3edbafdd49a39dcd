//! Real clients, each with only what the share folder gives it, against mocks that demand the real
//! key. `docs/clients.md` is the table of what these tests show. `.ci/clients` runs them.

mod aws;
mod forge;
mod gh;
mod lfs;
mod libraries;
#[cfg(target_os = "linux")]
mod packages;
pub mod registries;
#[cfg(target_os = "linux")]
mod trust;
#[cfg(target_os = "linux")]
mod variables;

use base64::prelude::*;
use http::Response;

use crate::harness::{
    Body, Corporate, Origin, Ran, SECRET, Seen, Setup, Speaks, Standin, body, eventually,
};

pub const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/clients/programs");
/// What a client shows of a refusal, if it shows standin's reason.
const REASON: &str = "refused.example:443 is not an allowed host";

/// A proxy for which every host's name leads to one mock origin.
struct Lab {
    standin: Standin,
    origin: Origin,
    _corporate: Corporate,
}

impl Lab {
    async fn start(setup: Setup, origin: Origin) -> Self {
        // A client that ignored the proxy must find no other way out.
        let routes = std::fs::read_to_string("/proc/net/route").unwrap();
        assert!(
            routes.lines().count() <= 1,
            "this network has more than loopback: run .ci/clients"
        );
        let corporate = Corporate::before(&origin).await;
        let standin = setup.args(&["--upstream-proxy", &corporate.url()]).start().await;
        Self { standin, origin, _corporate: corporate }
    }

    /// The mock answers 401 to a request without the real key.
    async fn demanding_key(
        setup: Setup,
        reply: impl Fn(&Seen) -> Response<Body> + Send + Sync + 'static,
    ) -> Self {
        let origin = Origin::replying(Speaks::Http2, move |seen| match has_real_key(seen) {
            true => reply(seen),
            false => (Response::builder().status(401))
                .header("www-authenticate", "Basic realm=\"mock\"")
                .body(body("wrong key"))
                .unwrap(),
        });
        Self::start(setup, origin.await).await
    }

    /// The script has `$programs`, and `$host` for the host that it should call.
    async fn run(&self, host: &str, script: &str) -> Ran {
        let programs = shlex::try_quote(PROGRAMS).unwrap();
        self.standin.sandbox(&format!("programs={programs} host={host}\n{script}")).await
    }

    /// Runs the script on a refused host, where it must fail and show `of_refusal`. Then runs it
    /// on the key's own host, where it must succeed, and gives what it printed.
    async fn check(&self, host: &str, script: &str, of_refusal: &str) -> String {
        let refused = self.run("refused.example", script).await;
        let shown = format!("{}{}", refused.stdout, refused.stderr);
        assert!(refused.status != Some(0) && shown.contains(of_refusal), "{script}\n{shown}");

        eventually("the refusal's audit line", async || {
            self.standin.audit(1).await.into_iter().find(|line| line["host"] == "refused.example")
        })
        .await;

        let earlier = self.origin.seen().len();
        let ran = self.run(host, script).await;
        assert!(!format!("{ran:?}").contains(SECRET));
        let printed = ran.success();
        assert!(self.origin.seen()[earlier..].iter().any(has_real_key), "{script}");
        printed
    }
}

/// A policy that sends the secret in `API_KEY` where `inject` says.
fn injecting(inject: &str) -> Setup {
    Setup::policy(&format!("credentials: [{{ service: api, env: API_KEY, inject: [{inject}] }}]"))
}

fn has_real_key(seen: &Seen) -> bool {
    let sent = seen.header("authorization").or(seen.header("x-api-key")).unwrap_or("");
    match sent.strip_prefix("Basic ") {
        Some(pair) => BASE64_STANDARD.decode(pair).unwrap().ends_with(SECRET.as_bytes()),
        None => sent.rsplit(' ').next() == Some(SECRET),
    }
}

fn typed(content_type: &str, content: Body) -> Response<Body> {
    Response::builder().header("content-type", content_type).body(content).unwrap()
}
