//! Starts the real binary, a throwaway CA and recording origins, all on loopback port 0.

mod client;
mod corporate;
mod origin;
pub mod pki;
mod scratch;
mod standin;

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use tokio::sync::mpsc;

pub use self::{
    client::{Client, Got, Raw, get, post},
    corporate::Corporate,
    origin::{Origin, Seen, Speaks},
    scratch::{Ran, Scratch},
    standin::{Setup, Standin},
};

/// The made-up secret that every proxy gets in `API_KEY`.
pub const SECRET: &str = "sk-canary-7Qf2xV9mLp4RtZ8wB3nK6dYh";
/// Only a test that has already failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The binary under test: this build's, unless `STANDIN_BINARY` names an installed or optimised one.
#[allow(clippy::disallowed_methods)]
pub fn binary() -> &'static str {
    static NAMED: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("STANDIN_BINARY").ok());
    NAMED.as_deref().unwrap_or(env!("CARGO_BIN_EXE_standin"))
}

pub type Body = UnsyncBoxBody<Bytes, std::io::Error>;
pub type Feed = mpsc::Sender<std::io::Result<Frame<Bytes>>>;

pub fn body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

/// A body of unknown length, which ends when the feed is dropped.
pub fn fed_body() -> (Feed, Body) {
    let (feed, mut frames) = mpsc::channel(1);
    (
        feed,
        StreamBody::new(futures_util::stream::poll_fn(move |cx| frames.poll_recv(cx)))
            .boxed_unsync(),
    )
}

pub fn data(bytes: impl Into<Bytes>) -> std::io::Result<Frame<Bytes>> {
    Ok(Frame::data(bytes.into()))
}

/// Waits for something that another process does in its own time.
pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Fails a test that would otherwise hang.
pub async fn soon<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}
