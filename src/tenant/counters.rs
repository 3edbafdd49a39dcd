//! Rates and budgets that the replicas of a gateway share, in Valkey or Redis.
//!
//! Each check is one script, so no two replicas can take the same last request or dollar. Times
//! are the store's. While it does not answer, what needs a count is refused, and nothing else is.

mod account;
mod rates;
mod store;
mod unrecorded;

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use self::{account::Account, store::Store, unrecorded::Unrecorded};
pub use self::{rates::SharedRates, store::Connector};
use super::Tenant;

/// How long the end of the process waits for the last spend to be recorded.
const LAST_CHANCE: Duration = Duration::from_secs(5);

pub struct Counters {
    store: Arc<Store>,
    unrecorded: Arc<Unrecorded>,
}

impl Counters {
    /// Returns after one attempt to connect, however that went. Spend that the store cannot take
    /// waits in `folder`, and what an earlier process left there is sent.
    pub async fn start(connector: Connector, folder: PathBuf) -> io::Result<Self> {
        let (store, unrecorded) = (Store::start(connector).await?, Unrecorded::new(folder)?);
        for spend in unrecorded.left_over()? {
            Account::resume(&store, &unrecorded, spend);
        }
        Ok(Self { store, unrecorded })
    }

    /// Call it before the tenant serves a request.
    pub fn count_for(&self, name: &str, tenant: &Tenant) {
        tenant.shared_rates.get_or_init(|| SharedRates::new(&self.store, name));
        tenant.budget.keep_in(Account::open(&self.store, &self.unrecorded, name));
    }

    /// Call it outside any runtime, when every request has ended.
    pub fn close(&self) {
        if !self.store.finish_within(LAST_CHANCE) {
            tracing::warn!(
                "the counters' store lacks some spend, which stays in {} until the next start",
                self.unrecorded.folder().display()
            );
        }
    }
}

/// All that the store holds for a tenant starts with this.
fn prefix(tenant: &str) -> String {
    format!("standin:{tenant}:")
}
