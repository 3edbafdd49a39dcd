//! Serves a tenant's connections: `client` takes them, and `exchange` is the path of each request.

mod client;
mod exchange;
pub mod health;
mod persona;
mod relay;
mod respond;
mod workers;

use std::sync::Arc;

use http::HeaderValue;
use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::client::Hosting;
pub use self::{
    client::{ACCEPT_BACKOFF, Access, Bounds, Client, Listener, turn_away},
    exchange::{Reply, Via},
    persona::{IDLE_UPSTREAM, Persona, Route},
    workers::Workers,
};
use crate::{report::Reporter, tenant::Tenant, tls::Leaves, upstream::Dialer};

/// Under a gateway each connection has a copy, which knows its client.
#[derive(Clone)]
pub struct Proxy {
    pub tenant: Arc<Tenant>,
    pub access: Arc<Access>,
    /// The addresses that it serves, for `check` to tell from those of another program.
    pub listening: Arc<Mutex<Vec<String>>>,
    reporter: Arc<Reporter>,
    leaves: Arc<Leaves>,
    dialer: Arc<Dialer>,
    persona: Option<Arc<dyn Persona>>,
    hosting: Option<Arc<Hosting>>,
    proof: Option<HeaderValue>,
    /// Cancelled to take no more work.
    draining: CancellationToken,
    connections: TaskTracker,
}

impl Proxy {
    pub fn new(
        tenant: Arc<Tenant>,
        access: Access,
        leaves: Leaves,
        dialer: Dialer,
        persona: Option<Arc<dyn Persona>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            reporter: tenant.reporter.clone(),
            tenant,
            access: access.into(),
            listening: Arc::default(),
            leaves: leaves.into(),
            dialer: dialer.into(),
            persona,
            hosting: None,
            proof: None,
            draining: CancellationToken::new(),
            connections: TaskTracker::new(),
        })
    }

    /// Takes no more connections or requests, and returns when those under way have ended.
    pub async fn drain(&self) {
        self.draining.cancel();
        self.connections.close();
        self.connections.wait().await;
    }

    fn reporter(&self) -> &Arc<Reporter> {
        &self.reporter
    }
}

#[cfg(test)]
mod tests;
