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

pub struct Reporter {
    pub audit: Audit,
    pub metrics: Arc<Metrics>,
    pub notices: Notices,
    pub alerts: Arc<Alerts>,
    /// By the requests that have ended.
    pub spent: Mutex<Option<Spent>>,
}

impl Reporter {
    pub fn new(audit: Audit, metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self {
            audit,
            metrics,
            notices: Notices::default(),
            alerts: Arc::default(),
            spent: Mutex::default(),
        })
    }
}
