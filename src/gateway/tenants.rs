//! The tenants that are in service, by name.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::RwLock;

use crate::{
    http::wire::Wire,
    proxy::{self, Proxy},
    report::{Metrics, Reporter},
    stop::Stop,
};

pub struct Tenants {
    by_name: RwLock<BTreeMap<Arc<str>, Arc<Proxy>>>,
    /// For what belongs to no tenant.
    pub reporter: Arc<Reporter>,
}

impl Tenants {
    pub fn new(reporter: Arc<Reporter>) -> Self {
        Self { by_name: RwLock::default(), reporter }
    }

    pub fn get(&self, name: &str) -> Option<Arc<Proxy>> {
        self.by_name.read().get(name).cloned()
    }

    pub fn count(&self) -> usize {
        self.by_name.read().len()
    }

    pub fn insert(&self, name: Arc<str>, proxy: Arc<Proxy>) {
        self.by_name.write().insert(name, proxy);
    }

    /// Cuts its connections too, and says whether there was such a tenant.
    pub fn remove(&self, name: &str) -> bool {
        let removed = self.by_name.write().remove(name);
        removed.inspect(|proxy| proxy.dismiss()).is_some()
    }

    /// Answers one request of a client that has no tenant.
    pub async fn turn_away(&self, wire: Wire, stop: Stop) {
        proxy::turn_away(self.reporter.clone(), wire, stop).await;
    }

    pub(super) fn metrics(&self) -> String {
        let proxies = Vec::from_iter(self.by_name.read().values().cloned());
        let reporters = proxies.iter().map(|proxy| &proxy.tenant.reporter).chain([&self.reporter]);
        Metrics::text_of_all(reporters.map(|reporter| &*reporter.metrics))
    }
}
