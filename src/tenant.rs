//! All that belongs to one sandbox: its policy and secrets, rates, budgets, approvals, time limit and reports.

mod added;
pub mod approval;
pub mod authorize;
mod budget;
pub mod counters;
mod rate;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use tokio::sync::watch;

use self::{
    added::Obstacle, approval::Approvals, budget::Gate, counters::SharedRates, rate::Rates,
};
use crate::{
    credential::Vault,
    inspect::graphql::KnownIds,
    policy::{Authority, Policy, Reason, Rule},
    report::Reporter,
    state,
    stop::{Failure, Stop},
    upstream::Pool,
};

pub struct Tenant {
    generation: watch::Sender<Arc<Generation>>,
    pub approvals: Approvals,
    known_ids: KnownIds,
    budget: Gate,
    /// With `--counters`, they take the place of each generation's own.
    shared_rates: OnceLock<SharedRates>,
    pub reporter: Arc<Reporter>,
    /// Where rotated refresh tokens are kept.
    pub token_folder: PathBuf,
    /// After this, everything is refused.
    expires: Option<SystemTime>,
}

/// What a reload replaces, all at once. Each request is served by one generation throughout.
pub struct Generation {
    pub policy: Policy,
    pub vault: Arc<Vault>,
    /// How many of the policy's rules are its own. Those of `standin allow` follow them.
    own_rules: usize,
    added: Vec<Rule>,
    rates: Rates,
    /// Its connections were vetted under this policy, so they go with it.
    pub pool: Arc<Pool>,
}

impl Generation {
    pub fn new(policy: Policy, vault: Vault) -> Arc<Self> {
        let own_rules = policy.written_rules().len();
        Self::counting_from(&Rates::default(), policy, vault.into(), own_rules, Vec::new())
    }

    /// The next generation, which goes on with this one's counts and added rules.
    pub fn followed_by(&self, mut policy: Policy, vault: Vault) -> Arc<Self> {
        let own_rules = policy.written_rules().len();
        if !self.added.is_empty() {
            policy = added::laid_over(&policy, own_rules, &self.added);
        }
        Self::counting_from(&self.rates, policy, vault.into(), own_rules, self.added.clone())
    }

    fn counting_from(
        earlier: &Rates,
        policy: Policy,
        vault: Arc<Vault>,
        own_rules: usize,
        added: Vec<Rule>,
    ) -> Arc<Self> {
        let rates = Rates::after(earlier, &policy);
        Arc::new(Self { policy, vault, own_rules, added, rates, pool: Pool::new() })
    }

    pub fn check_addition(&self, rule: &Rule) -> Result<(), Obstacle> {
        added::check(rule, &self.policy.rules()[..self.own_rules], &self.policy.spec().credentials)
    }
}

impl Tenant {
    /// What must outlast the process is kept in `folder`.
    pub fn new(
        first: Arc<Generation>,
        reporter: Arc<Reporter>,
        folder: &Path,
        expires: Option<SystemTime>,
    ) -> Arc<Self> {
        let generation = watch::Sender::new(first.clone());
        let approvals = Approvals::new(reporter.alerts.clone());
        let tenant = Self {
            generation,
            approvals,
            known_ids: KnownIds::default(),
            reporter,
            budget: Gate::new(folder.join(state::BUDGET)),
            shared_rates: OnceLock::new(),
            token_folder: folder.join(state::TOKENS),
            expires,
        };
        tenant.replace(first);
        Arc::new(tenant)
    }

    pub fn generation(&self) -> Arc<Generation> {
        self.generation.borrow().clone()
    }

    /// The next request on any connection gets the new policy, and what is under way is judged anew.
    pub fn replace(&self, generation: Arc<Generation>) {
        for credential in generation.policy.spec().credentials.iter().filter(|c| c.is_usable()) {
            self.reporter.metrics.announce(&credential.service);
            if credential.inject.iter().any(|inject| inject.llm.is_some()) {
                self.reporter.metrics.announce_calls(&credential.service);
            }
        }
        self.generation.send_replace(generation);
    }

    /// Lays these rules over the policy, in place of those added before. No file is read.
    pub fn amend(&self, rules: Vec<Rule>) {
        let Generation { policy, vault, own_rules, rates, .. } = &*self.generation();
        let policy = added::laid_over(policy, *own_rules, &rules);
        let next = Generation::counting_from(rates, policy, vault.clone(), *own_rules, rules);
        self.replace(next.clone());

        let in_force = &next.policy.written_rules()[*own_rules..];
        let is_opened =
            |target: &Authority| in_force.iter().any(|it| it.scope.host.matches(target));
        self.approvals.release_unlisted(is_opened);
        self.reporter.notices.forget_unlisted(is_opened);
    }

    /// Returns when `--ttl` is over, and never without one.
    pub async fn expired(&self) {
        let Some(expires) = self.expires else { return std::future::pending().await };
        // Timers stand still while a laptop sleeps, so look at the wall clock often.
        while let Ok(left) = expires.duration_since(SystemTime::now()) {
            tokio::time::sleep(left.min(Duration::from_secs(1))).await;
        }
    }

    /// The reasons to refuse that have nothing to do with the request.
    pub fn check_in_service(&self) -> Result<(), Stop> {
        if self.expires.is_some_and(|expires| SystemTime::now() >= expires) {
            return Err(expired());
        }
        if self.reporter.audit.is_stuck() {
            return Err(Failure::AuditUnavailable.because("the audit log cannot be written"));
        }
        Ok(())
    }
}

fn expired() -> Stop {
    Reason::Expired
        .because("this sandbox's time is over")
        .fix("start standin again, with a longer --ttl")
        .into()
}
