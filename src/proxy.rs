//! The proxy: `client` takes connections, `exchange` is the path of each request, and `upstream`
//! holds the one dialer and the pool.

pub mod client;
pub mod exchange;
pub mod health;
mod relay;
mod respond;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::client::{Access, Listener, Role};
use crate::{
    compat::clearance::{imitation, network::Remembering},
    credential::Vault,
    policy::{Policy, Reason},
    report::Reporter,
    stop::{Failure, Stop},
    tenant::{approval::Approvals, rate::Rates},
    tls::Leaves,
    upstream::{Dialer, Pool},
};

/// What stays the same for a proxy's whole life.
pub struct Setup {
    pub leaves: Leaves,
    pub dialer: Dialer,
    pub reporter: Arc<Reporter>,
    pub access: Access,
    /// Where rotated refresh tokens are kept.
    pub token_folder: PathBuf,
    /// After this, everything is refused.
    pub expires: Option<SystemTime>,
}

pub struct Proxy {
    setup: Setup,
    pub generation: watch::Sender<Arc<Generation>>,
    pub approvals: Approvals,
    /// The addresses that it serves, for `check` to tell from those of another program.
    pub listening: Mutex<Vec<String>>,
    pub clearance: Option<Box<imitation::Imitation>>,
    /// Cancelled to take no more work.
    draining: CancellationToken,
    connections: TaskTracker,
}

/// What a reload replaces, all at once. Each request is served by one generation throughout.
pub struct Generation {
    pub policy: Policy,
    pub vault: Vault,
    pub rates: Rates,
    /// Its connections were vetted under this policy, so they go with it.
    pool: Arc<Pool>,
}

impl Generation {
    pub fn new(policy: Policy, vault: Vault) -> Arc<Self> {
        Self::counting_from(&Rates::default(), policy, vault)
    }

    /// The next generation, which goes on with this one's counts.
    pub fn followed_by(&self, policy: Policy, vault: Vault) -> Arc<Self> {
        Self::counting_from(&self.rates, policy, vault)
    }

    fn counting_from(earlier: &Rates, policy: Policy, vault: Vault) -> Arc<Self> {
        Arc::new(Self { rates: Rates::after(earlier, &policy), policy, vault, pool: Pool::new() })
    }
}

impl Proxy {
    pub fn new(mut setup: Setup, generation: Arc<Generation>) -> Arc<Self> {
        let clearance = generation.policy.spec().clearance.clone();
        if let Some(ttl) = clearance.as_ref().map(|settings| settings.dns_ttl) {
            setup.dialer = setup.dialer.through(|network| Remembering::around(network, ttl));
        }
        let proxy = Self {
            setup,
            generation: watch::Sender::new(generation.clone()),
            approvals: Approvals::default(),
            listening: Mutex::default(),
            clearance: clearance.map(imitation::Imitation::new),
            draining: CancellationToken::new(),
            connections: TaskTracker::new(),
        };
        proxy.replace(generation);
        Arc::new(proxy)
    }

    pub fn generation(&self) -> Arc<Generation> {
        self.generation.borrow().clone()
    }

    /// The next request on any connection gets the new policy, and open tunnels are judged anew.
    pub fn replace(&self, generation: Arc<Generation>) {
        for credential in generation.policy.spec().credentials.iter().filter(|c| c.is_usable()) {
            self.reporter().metrics.announce(&credential.service);
        }
        self.generation.send_replace(generation);
    }

    pub fn access(&self) -> &Access {
        &self.setup.access
    }

    pub fn reporter(&self) -> &Arc<Reporter> {
        &self.setup.reporter
    }

    /// Takes no more connections or requests, and returns when those under way have ended.
    pub async fn drain(&self) {
        self.draining.cancel();
        self.connections.close();
        self.connections.wait().await;
    }

    /// Returns when `--ttl` is over, and never without one.
    pub async fn expired(&self) {
        let Some(expires) = self.setup.expires else { return std::future::pending().await };
        // Timers stand still while a laptop sleeps, so look at the wall clock often.
        while let Ok(left) = expires.duration_since(SystemTime::now()) {
            tokio::time::sleep(left.min(Duration::from_secs(1))).await;
        }
    }

    /// The reasons to refuse that have nothing to do with the request.
    pub fn check_in_service(&self) -> Result<(), Stop> {
        if self.setup.expires.is_some_and(|expires| SystemTime::now() >= expires) {
            return Err(expired());
        }
        if self.reporter().audit.is_stuck() {
            return Err(Failure::AuditUnavailable.because("the audit log cannot be written"));
        }
        Ok(())
    }
}

pub fn expired() -> Stop {
    Reason::Expired
        .because("this sandbox's time is over")
        .fix("start standin again, with a longer --ttl")
        .into()
}

#[cfg(test)]
mod tests;
