//! What standin tells people and programs: an audit line, metrics, and a word on each refusal.
//! It also reads the audit log back, to total it or to draft a policy from it.
//!
//! Nothing here ever sees a secret, a query, a header value or a body.

mod alerts;
mod audit;
mod entry;
mod line;
mod metrics;
mod notices;
mod reader;
mod spent;
mod suggestion;
mod tab;
mod text_log;
mod totals;

use std::sync::Arc;

use parking_lot::Mutex;

pub use self::{
    alerts::{Alerts, Notifier},
    audit::{Audit, AuditTarget},
    entry::{AuditEntry, MAX_TEXT, Traffic, shortened},
    line::{Decision, Line},
    metrics::Metrics,
    notices::{Notice, Notices},
    reader::Reader,
    spent::Spent,
    suggestion::{Breadth, Suggestion},
    text_log::keep_short,
    totals::{Counts, HostTotal, HostTotals, ModelTotal},
};

#[derive(Clone)]
pub struct Reporter {
    pub audit: Audit,
    pub metrics: Arc<Metrics>,
    pub notices: Arc<Notices>,
    pub alerts: Arc<Alerts>,
    /// By the requests that have ended.
    pub spent: Arc<Mutex<Option<Spent>>>,
    /// These two are known only under a gateway.
    pub tenant: Option<Arc<str>>,
    client: Option<Arc<str>>,
}

impl Reporter {
    pub fn new(audit: Audit, metrics: Arc<Metrics>) -> Arc<Self> {
        let (notices, alerts, spent, tenant, client) = Default::default();
        Arc::new(Self { audit, metrics, notices, alerts, spent, tenant, client })
    }

    /// It shares only the audit log with this one.
    pub fn for_tenant(&self, name: &Arc<str>) -> Arc<Self> {
        let own = Self::new(self.audit.clone(), Arc::new(Metrics::of_tenant(name)));
        Arc::new(Self { tenant: Some(name.clone()), ..Arc::unwrap_or_clone(own) })
    }

    pub fn for_client(&self, name: Arc<str>) -> Arc<Self> {
        Arc::new(Self { client: Some(name), ..self.clone() })
    }
}
