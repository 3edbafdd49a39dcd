//! What this repository's benchmarks and fuzz targets need of the private modules. Not an API.

pub mod fuzz;

use std::sync::Arc;

use futures_util::FutureExt;
use http::{request::Parts, uri::Scheme};

pub use crate::{
    credential::mask::Masker,
    http::pipeline::Stage,
    policy::Host,
    tls::{Ca, Leaves},
    usage::Meter,
};
use crate::{
    credential::{Seed, Vault, VaultSettings, swap::SwapPlan},
    environment::Variables,
    policy::{Action, Authority, Permit, Policy, Verdict},
    source::{Draft, Selection},
};

/// A policy and its secrets, with no proxy around them.
pub struct LoadedPolicy {
    policy: Policy,
    vault: Vault,
}

impl LoadedPolicy {
    /// Every secret must be in `variables`.
    pub fn new(yaml: &str, variables: Variables<'_>) -> Option<Self> {
        let draft = Draft::from_text("policy", yaml, variables);
        draft.problems.check().ok()?;
        let mut spec = draft.spec(&Selection::default());
        let vault_settings = VaultSettings {
            seed: Seed(Default::default()),
            on_masked: Arc::new(|_| {}),
            logins: None,
        };
        let opened = Vault::open(&vault_settings, &mut spec.credentials, variables, None);
        let (vault, _) =
            tokio::runtime::Builder::new_current_thread().build().ok()?.block_on(opened);
        Some(Self { policy: Policy::new(spec), vault })
    }

    pub fn placeholder(&self, position: usize) -> &str {
        self.vault.placeholders().text(position)
    }

    /// `head` has an absolute URL.
    pub fn permit(&self, head: &Parts) -> Option<Permit<'_>> {
        let (uri, tls) = (&head.uri, head.uri.scheme() == Some(&Scheme::HTTPS));
        let target =
            Authority::parse(uri.authority()?.as_str(), Some(if tls { 443 } else { 80 })).ok()?;
        match self.policy.decide(&target, Action::request(head, tls, false)) {
            Verdict::Allow(permit) => Some(permit),
            Verdict::Ask(_) | Verdict::Deny(_) => None,
        }
    }

    /// The head as it would go upstream, unless it is refused.
    pub fn swap(&self, permit: &Permit<'_>, mut head: Parts) -> Option<Parts> {
        let plan =
            SwapPlan::new(permit, &head, &Default::default(), self.vault.placeholders()).ok()?;
        let no_minting = |_| unreachable!("secrets from variables are not minted");
        plan.apply(&mut head, &[], &self.vault, &no_minting).now_or_never()?.ok()?;
        Some(head)
    }

    pub fn masker(&self, permit: &Permit<'_>) -> Option<Masker> {
        self.vault.mask(permit).map(Masker::new)
    }
}

/// The name under which it was released.
pub type Subject = LoadedPolicy;
