//! Entries that are each fine alone, but cannot all mean what they say.

use std::collections::{HashMap, HashSet};

use super::{Draft, Place, Placed};
use crate::policy::{Credential, Effect, Inject, SecretSource};

pub fn find(draft: &mut Draft) {
    yield_variables(draft);
    find_repeats(draft);
    find_rival_headers(draft);
    find_moot_limits(draft);
}

pub(super) fn is_built_in(place: &Place) -> bool {
    place.document().starts_with("built-in policy ")
}

/// Built-in policies gain variables over time, which must not break a file that already uses one.
/// So they give way, unless that would leave a policy that was asked for with no credential.
fn yield_variables(Draft { credentials, needs, .. }: &mut Draft) {
    let own = credentials.iter().filter(|placed| !is_built_in(&placed.place));
    let taken: HashSet<_> = own.flat_map(|placed| placed.item.env.clone()).collect();
    credentials.retain_mut(|Placed { item, place }| {
        if !is_built_in(place) || !item.env.iter().any(|name| taken.contains(name)) {
            return true;
        }
        if item.env.iter().all(|name| taken.contains(name)) {
            return needs.iter().any(|need| need.services == [item.service.clone()]);
        }
        item.env.retain(|name| !taken.contains(name));
        if let SecretSource::Default { variables } = &mut item.source {
            variables.retain(|name| !taken.contains(name));
        }
        true
    });
}

fn find_repeats(Draft { credentials, problems, .. }: &mut Draft) {
    let (mut services, mut variables) = (HashMap::new(), HashMap::new());
    for Placed { item, place } in credentials.iter() {
        let service = &item.service;
        if let Some(first) = services.insert(item.identity(), place) {
            problems.error(
                place,
                format!("service `{service}` is also defined at {first}: rename or remove one"),
            );
            continue;
        }
        for name in &item.env {
            if let Some(other) = variables.insert(name, service).filter(|other| *other != service) {
                let fix = "rename one variable, or pick one with --services";
                problems.error(
                    place,
                    format!("services `{other}` and `{service}` both set {name}: {fix}"),
                );
            }
        }
    }
}

fn injects(
    credentials: &[Placed<Credential>],
) -> impl Iterator<Item = (&Placed<Credential>, &Inject)> {
    credentials
        .iter()
        .flat_map(|placed| placed.item.inject.iter().map(move |inject| (placed, inject)))
}

fn find_rival_headers(Draft { credentials, problems, .. }: &mut Draft) {
    let adders: Vec<_> = injects(credentials)
        .filter(|(_, inject)| inject.adds_header() && inject.unavailable.is_none())
        .collect();
    for (position, (credential, inject)) in adders.iter().enumerate() {
        let rival = adders[..position].iter().find(|(other, theirs)| {
            other.item.service != credential.item.service
                && theirs.header == inject.header
                && theirs.scope.host.overlaps(&inject.scope.host)
        });
        if let Some((other, _)) = rival {
            let message = format!(
                "services `{}` and `{}` would both add {} on {}: drop `always` from one, or pick one with --services",
                other.item.service, credential.item.service, inject.header, inject.scope.host,
            );
            problems.error(&credential.place, message);
        }
    }
}

/// Allows only add, so a limit beside an `inject` entry for the whole host limits nothing.
fn find_moot_limits(Draft { rules, credentials, kits, problems, .. }: &mut Draft) {
    let whole_hosts: Vec<_> = injects(credentials)
        .filter(|(_, inject)| inject.allows && !inject.scope.is_bounded())
        .collect();
    for Placed { item: rule, place } in rules.iter().filter(|rule| !is_built_in(&rule.place)) {
        if rule.effect != Effect::Allow || !rule.scope.is_bounded() || rule.has_other_purpose() {
            continue;
        }
        let host = &rule.scope.host;
        let wider = whole_hosts.iter().find(|(_, inject)| {
            inject.scope.host.covers_hosts(host) && inject.scope.host.ports().overlaps(host.ports())
        });
        if let Some((credential, inject)) = wider {
            let message = format!(
                "this limits nothing, because service `{}` already allows all of {}: put `methods` and \
                 `paths` on its inject entry instead, or list what to refuse under `deny`",
                credential.item.service, inject.scope.host,
            );
            // A kit is not the person's to edit, and was written without their other policies.
            match kits.iter().any(|kit| kit.is_beside(place)) {
                true => problems.warn(place, message),
                false => problems.error(place, message),
            }
        }
    }
}
