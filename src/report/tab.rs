//! Where a request's model calls are written down. The metrics get each at once, and its audit
//! line their sum, since a WebSocket carries many.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Reporter, Spent};
use crate::usage::Usage;

pub struct Tab {
    reporter: Arc<Reporter>,
    service: Arc<str>,
    /// The latest call's model, and the sum.
    sum: Mutex<(Option<String>, Option<Spent>)>,
}

impl Tab {
    pub(super) fn new(reporter: Arc<Reporter>, service: Arc<str>) -> Self {
        Self { reporter, service, sum: Mutex::default() }
    }

    pub fn add(&self, usage: &Usage, model: Option<&str>) {
        self.reporter.metrics.count_call(&self.service, usage);
        let mut sum = self.sum.lock();
        sum.0 = model.map(str::to_owned).or(sum.0.take());
        Spent::add(&mut sum.1, Some(Spent::of_call(usage)));
    }

    pub(super) fn close(&self) -> (Option<String>, Option<Spent>) {
        std::mem::take(&mut self.sum.lock())
    }
}
