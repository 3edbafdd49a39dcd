//! The seam at which standin passes for another proxy. A persona allows nothing: it can respell a
//! target before the verdict, reword a refusal after it, keep a log, and set limits.

use std::{net::IpAddr, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use http::{Method, Request, Response};
use hyper::body::Incoming;
use tokio::time::{Instant, sleep};

use super::exchange::{Reply, Via};
use crate::{
    policy::{Authority, Permit},
    report::{Reporter, Traffic},
    stop::{Failure, Stop},
    upstream::Answered,
};

pub const IDLE_UPSTREAM: &str = "upstream timeout";

/// Has standin answer a request. A reply that is its own carries the `Stop` among its extensions.
pub type Route<'a> =
    Box<dyn FnOnce(Request<Incoming>) -> BoxFuture<'a, Response<Reply>> + Send + 'a>;

pub trait Persona: Send + Sync {
    fn answer<'a>(
        &'a self,
        reporter: &'a Arc<Reporter>,
        via: &'a Via,
        request: Request<Incoming>,
        route: Route<'a>,
    ) -> BoxFuture<'a, Response<Reply>>;

    fn allowed(&self, method: &Method, target: &Authority, address: Option<IpAddr>);

    /// For a refusal that has no reply.
    fn denied(&self, method: &Method, target: &Authority, reason: &str);

    /// Past this, a connection is closed unanswered.
    fn max_connections(&self) -> i64;

    /// For tunnels, and for an answer over plain HTTP.
    fn idle_timeout(&self) -> Duration;
}

impl dyn Persona {
    /// Waits for the upstream's answer, which over plain HTTP must come before the idle timeout.
    pub(super) async fn forward(
        &self,
        method: &Method,
        permit: &Permit<'_>,
        sent: &Traffic,
        answer: impl Future<Output = Result<Answered, Stop>>,
    ) -> Result<Answered, Stop> {
        let answered = tokio::select! {
            answered = answer => answered?,
            () = self.idle(|| sent.total()), if !permit.tls() => {
                return Err(Failure::ConnectTimeout.because(IDLE_UPSTREAM));
            }
        };
        self.allowed(method, permit.target(), answered.address);
        Ok(answered)
    }

    /// Returns when a count of bytes has stood still for the idle timeout.
    pub(super) async fn idle(&self, bytes: impl Fn() -> u64) {
        let (mut counted, mut since) = (bytes(), Instant::now());
        while since.elapsed() < self.idle_timeout() {
            sleep(self.idle_timeout() / 8).await;
            if bytes() != counted {
                (counted, since) = (bytes(), Instant::now());
            }
        }
    }
}
