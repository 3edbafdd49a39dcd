//! A tenant's rates, counted in the store.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use aws_lc_rs::digest::{SHA256, digest};
use redis::Script;

use super::store::Store;
use crate::{
    policy::{Rule, Scope},
    stop::Stop,
    tenant::rate::{MIN_REMEMBERED, used_up},
};

static TAKE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("rates.lua")));

pub struct SharedRates {
    store: Arc<Store>,
    prefix: String,
}

impl SharedRates {
    pub(super) fn new(store: &Arc<Store>, tenant: &str) -> Self {
        Self { store: store.clone(), prefix: super::prefix(tenant) }
    }

    /// Counts a request against the limit of each of `rules`, or against none if one is used up.
    pub async fn take(&self, rules: &[Rule]) -> Result<(), Stop> {
        let limits: Vec<_> = rules.iter().filter_map(|rule| Some((rule, rule.rate?))).collect();
        let mut call = TAKE.arg(MIN_REMEMBERED);
        for (rule, rate) in &limits {
            call.key(self.key(&rule.scope)).arg(rate.count).arg(rate.period.as_secs());
        }
        let waits: Vec<u64> = self.store.link()?.run(&call).await?;
        match waits.into_iter().zip(limits).max_by_key(|(wait, _)| *wait) {
            Some((0, _)) => Ok(()),
            Some((wait, (rule, rate))) => {
                Err(used_up(rule, rate, Duration::from_millis(wait)).into())
            }
            None => Err(super::store::unavailable()),
        }
    }

    /// Replicas have seen different edits, so it follows from the entry as it is now. It leaves out
    /// the rate itself, so that a change to that keeps the count.
    fn key(&self, scope: &Scope) -> String {
        let hash = digest(&SHA256, scope.to_string().as_bytes());
        format!("{}rate:{}:{}", self.prefix, scope.host, hex::encode(&hash.as_ref()[..8]))
    }
}
