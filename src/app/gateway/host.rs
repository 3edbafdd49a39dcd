//! Puts one tenant in service. Each gets its own placeholders, vault, pool, resolver, TLS sessions,
//! leaves and metrics, so that nothing of one can be seen through another.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::SystemTime};

use rustls::{ClientConfig, client::Resumption};
use tokio::task::spawn_blocking;

use super::{keys::Keys, load, shares::Shares};
use crate::{
    app::start,
    credential::Seed,
    gateway::Gateway,
    proxy::{Access, Bounds, Proxy},
    report::Reporter,
    source::Selection,
    tenant::{Generation, Tenant, counters::Counters},
    tls::Leaves,
    upstream::{Dialer, UpstreamProxy},
};

/// rustls sets aside room for these at once, eight to a host.
const TLS_SESSIONS: usize = 64;

/// What the gateway gives to every tenant.
pub struct Host {
    pub gateway: Arc<Gateway>,
    /// Read before each tenant's own file.
    pub selection: Selection,
    pub keys: Option<PathBuf>,
    /// Each tenant keeps what must outlast a restart in a folder of its own in this one.
    pub state: PathBuf,
    pub seed: Seed,
    pub leaves: Leaves,
    pub tls: Arc<ClientConfig>,
    pub upstream_proxy: Option<UpstreamProxy>,
    pub suggestion: Option<&'static str>,
    pub listeners: Vec<SocketAddr>,
    pub bounds: Bounds,
    pub expires: Option<SystemTime>,
    pub shares: Option<Shares>,
    pub counters: Option<Arc<Counters>>,
}

pub struct Setback {
    pub message: String,
    /// Whether it could mend with no change to the policy's files.
    pub may_pass: bool,
}

impl Host {
    /// Loads the tenant, or loads it again. A setback changes nothing.
    pub async fn load(
        self: &Arc<Self>,
        name: &Arc<str>,
        file: PathBuf,
        keys: &Arc<Keys>,
    ) -> Result<(), Setback> {
        let passing = |message: String| Setback { message, may_pass: true };
        let (host, its_keys) = (self.clone(), keys.clone());
        let read = spawn_blocking(move || load::read(&file, &host.selection, &its_keys)).await;
        let mut read = (read.map_err(|error| passing(error.to_string()))?)
            .map_err(|problems| Setback { message: problems.to_string(), may_pass: false })?;

        let tenants = &self.gateway.tenants;
        let serving = tenants.get(name);
        let reporter = match &serving {
            Some(proxy) => proxy.tenant.reporter.clone(),
            None => tenants.reporter.for_tenant(name),
        };
        let settings = start::vault_settings(self.seed.of_tenant(name), &reporter.metrics);
        let current = serving.as_ref().map(|proxy| proxy.tenant.generation());
        let previous = current.as_ref().map(|current| &*current.vault);
        let opened =
            load::open_secrets(&mut read, &self.selection, keys, &settings, previous).await;
        let (policy, vault) = opened.map_err(|problems| passing(problems.to_string()))?;
        let (draft, _) = read;
        let generation = match current {
            Some(current) => current.followed_by(policy, vault),
            None => Generation::new(policy, vault),
        };

        let (host, its_name) = (self.clone(), name.clone());
        let enrol =
            spawn_blocking(move || host.gateway.door.enrol(&its_name, &draft).map(|()| draft));
        let draft = enrol.await.map_err(|error| error.to_string()).flatten().map_err(passing)?;
        match serving {
            Some(proxy) => proxy.tenant.replace(generation),
            None => tenants.insert(name.clone(), self.proxy(name, generation, reporter)),
        }
        draft.problems.warnings().for_each(|it| tracing::warn!("tenant {name}: warning: {it}"));
        self.write_share(name).await;
        Ok(())
    }

    fn proxy(
        &self,
        name: &str,
        generation: Arc<Generation>,
        reporter: Arc<Reporter>,
    ) -> Arc<Proxy> {
        let mut tls = ClientConfig::clone(&self.tls);
        tls.resumption = Resumption::in_memory_sessions(TLS_SESSIONS);
        let dialer = Dialer::new(tls.into(), self.upstream_proxy.clone(), self.listeners.clone())
            .suggesting(self.suggestion);
        let tenant = Tenant::new(generation, reporter, &self.state.join(name), self.expires);
        self.counters.iter().for_each(|counters| counters.count_for(name, &tenant));
        Proxy::new(tenant, Access::default(), self.leaves.apart(), dialer, None)
            .hosted(self.bounds, &self.gateway.draining)
    }

    /// A full disk must not keep a host allowed, so this only warns.
    pub async fn write_share(self: &Arc<Self>, name: &Arc<str>) {
        let Some(proxy) = self.gateway.tenants.get(name).filter(|_| self.shares.is_some()) else {
            return;
        };
        let (host, name) = (self.clone(), name.clone());
        let write = move || {
            let (ca, generation) = (host.leaves.ca().borrow().clone(), proxy.tenant.generation());
            let written = host.shares.as_ref().map(|it| it.write(&name, &ca, &generation));
            if let Some(Err(error)) = written {
                tracing::warn!("tenant {name}: its share folder is out of date: {error}");
            }
        };
        let _ = spawn_blocking(write).await;
    }

    pub fn dismiss(&self, name: &str) {
        self.gateway.door.dismiss(name);
        if self.gateway.tenants.remove(name) {
            self.shares.iter().for_each(|shares| shares.remove(name));
            tracing::info!("tenant {name}: removed");
        }
    }
}
