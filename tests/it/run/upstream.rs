//! A mock API that demands the real key, behind a mock corporate proxy so that it has every name.

use http::{Response, StatusCode};

use super::machine::{KEY, Machine};
use crate::harness::{Body, Corporate, Origin, Seen, Speaks, body, pki};

pub struct Upstream {
    _origin: Origin,
    pub corporate: Corporate,
    url: String,
}

impl Upstream {
    pub async fn start() -> Self {
        Self::replying(|_| Response::new(body("welcome"))).await
    }

    pub async fn replying(reply: fn(&Seen) -> Response<Body>) -> Self {
        Self::open(move |seen| match has_key(seen) {
            true => reply(seen),
            false => status(StatusCode::UNAUTHORIZED),
        })
        .await
    }

    /// It demands no key.
    pub async fn open(reply: impl Fn(&Seen) -> Response<Body> + Send + Sync + 'static) -> Self {
        let origin = Origin::replying(Speaks::Http2, reply).await;
        let corporate = Corporate::before(&origin).await;
        Self { _origin: origin, url: corporate.url(), corporate }
    }

    /// The flags that send the machine's standin here.
    pub fn flags(&self, machine: &Machine) -> [&str; 4] {
        machine.write("../roots.pem", &pki::ca_pem());
        ["--upstream-proxy", &self.url, "--upstream-ca", "../roots.pem"]
    }

    pub fn port(&self) -> u16 {
        self.url.rsplit(':').next().unwrap().parse().unwrap()
    }
}

pub fn has_key(seen: &Seen) -> bool {
    let bearer = seen.header("authorization").and_then(|value| value.strip_prefix("Bearer "));
    bearer.or(seen.header("x-api-key")).or(seen.header("x-goog-api-key")) == Some(KEY)
}

pub fn status(status: StatusCode) -> Response<Body> {
    Response::builder().status(status).body(body("")).unwrap()
}
