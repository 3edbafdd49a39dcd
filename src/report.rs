//! What standin tells people and programs: an audit line, metrics, and a word on each refusal.
//!
//! Nothing here ever sees a secret, a query, a header value or a body.

mod audit;
mod entry;
mod line;
mod metrics;
mod notices;

use std::sync::Arc;

pub use self::{
    audit::{Audit, AuditTarget, rotated_paths},
    entry::{Entry, Traffic},
    line::{Decision, Line},
    metrics::Metrics,
    notices::{Notice, Notices},
};

pub struct Reporter {
    pub audit: Audit,
    pub metrics: Arc<Metrics>,
    pub notices: Notices,
}

impl Reporter {
    pub fn new(audit: Audit, metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self { audit, metrics, notices: Notices::default() })
    }
}
