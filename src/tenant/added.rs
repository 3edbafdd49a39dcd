//! Lays the rules of `standin allow` over a policy. They open hosts, and nothing more.

use std::sync::Arc;

use crate::policy::{Credential, Effect, Inject, Policy, Rule};

/// Why a rule is not added.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("the `deny` entry `{0}` wins: remove or narrow it in the policy")]
    Denied(String),
    #[error(
        "it would let the secret of `{0}` go there: if you mean that, start standin with --allow"
    )]
    Secret(Arc<str>),
}

/// The first `own` rules of `policy`, with each of `added` that meets no obstacle.
pub fn laid_over(policy: &Policy, own: usize, added: &[Rule]) -> Policy {
    let mut spec = policy.spec().clone();
    spec.rules.truncate(own);
    let is_clear = |rule: &&Rule| check(rule, &spec.rules, &spec.credentials).is_ok();
    let clear: Vec<_> = added.iter().filter(is_clear).cloned().collect();
    spec.rules.extend(clear);
    Policy::new(spec)
}

pub fn check(added: &Rule, own: &[Rule], credentials: &[Credential]) -> Result<(), Obstacle> {
    let denies = |rule: &&Rule| rule.effect == Effect::Deny && rule.scope.covers(&added.scope);
    if let Some(rule) = own.iter().find(denies) {
        return Err(Obstacle::Denied(rule.scope.brief()));
    }
    // A kit's `inject` entry allows nothing, so only the rules hold its secret back.
    let is_let_loose = |inject: &Inject| {
        let settles =
            |rule: &Rule| rule.scope.covers(&inject.scope) || rule.scope.covers(&added.scope);
        !inject.allows
            && inject.unavailable.is_none()
            && inject.scope.host.overlaps(&added.scope.host)
            && !own.iter().any(settles)
    };
    match credentials.iter().find(|credential| credential.inject.iter().any(is_let_loose)) {
        Some(credential) => Err(Obstacle::Secret(credential.service.clone())),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        policy::{HostPattern, Ports},
        source::{Draft, Selection},
    };

    #[test]
    fn no_added_rule_beats_a_denial_or_lets_a_secret_go_further() {
        let yaml = "
allow: [api.acme.example]
deny: ['**.ads.example']
credentials: [{ service: acme, env: ACME, inject: ['*.acme.example'] }]";
        let mut spec = Draft::from_text("policy", yaml, &|_| None).spec(&Selection::default());
        spec.credentials[0].inject[0].allows = false;
        let policy = Policy::new(spec);
        let secret = || Err(Obstacle::Secret("acme".into()));
        for (host, expected) in [
            ("docs.example", Ok(())),
            ("api.acme.example", Ok(())),
            ("a.ads.example", Err(Obstacle::Denied("**.ads.example".into()))),
            ("files.acme.example", secret()),
            ("**", secret()),
        ] {
            let host = HostPattern::parse(host, &Ports::of(&[443])).unwrap();
            let rule = Rule::new(Effect::Allow, host.into());
            assert_eq!(check(&rule, policy.rules(), &policy.spec().credentials), expected);
            let amended = laid_over(&policy, 2, &[rule]);
            assert_eq!(amended.rules().len(), 2 + usize::from(expected.is_ok()));
        }
    }
}
