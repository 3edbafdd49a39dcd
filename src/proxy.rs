//! Serves a tenant's connections: `client` takes them, and `exchange` is the path of each request.

mod client;
mod exchange;
pub mod health;
mod persona;
mod relay;
mod respond;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    client::{ACCEPT_BACKOFF, Access, Listener},
    exchange::{Reply, Via},
    persona::{IDLE_UPSTREAM, Persona, Route},
};
use crate::{report::Reporter, tenant::Tenant, tls::Leaves, upstream::Dialer};

pub struct Proxy {
    pub tenant: Arc<Tenant>,
    pub access: Access,
    /// The addresses that it serves, for `check` to tell from those of another program.
    pub listening: Mutex<Vec<String>>,
    leaves: Leaves,
    dialer: Dialer,
    persona: Option<Arc<dyn Persona>>,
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
        let (listening, draining, connections) = Default::default();
        Arc::new(Self { tenant, access, listening, leaves, dialer, persona, draining, connections })
    }

    /// Takes no more connections or requests, and returns when those under way have ended.
    pub async fn drain(&self) {
        self.draining.cancel();
        self.connections.close();
        self.connections.wait().await;
    }

    fn reporter(&self) -> &Arc<Reporter> {
        &self.tenant.reporter
    }
}

#[cfg(test)]
mod tests;
