//! Turns the policy options into a policy with its secrets.

mod borrow;

use std::sync::Arc;

use super::start;
use crate::{
    credential::{FILE_SUFFIX, Missing, Seed, Vault, VaultSettings},
    environment,
    policy::{Credential, Policy, PolicySpec},
    source::{AUTO, Draft, Need, Place, Placed, Problems, Selection, budget, forge},
    tenant::Generation,
};

pub struct Loaded {
    pub generation: Arc<Generation>,
    /// What was read: its files, variables and warnings.
    pub draft: Draft,
}

pub async fn finish(
    mut draft: Draft,
    selection: &Selection,
    vault_settings: &VaultSettings,
) -> Result<Loaded, Problems> {
    draft.problems.check()?;
    let (spec, vault) = open_secrets(&mut draft, selection, vault_settings, None).await;
    draft.problems.check()?;
    Ok(Loaded { generation: Generation::new(Policy::new(spec), vault), draft })
}

/// Reads the draft's secrets, and adds a problem to it for each that it cannot do without.
pub async fn open_secrets(
    draft: &mut Draft,
    selection: &Selection,
    vault_settings: &VaultSettings,
    previous: Option<&Vault>,
) -> (PolicySpec, Vault) {
    forge::refuse_tunnels(draft);
    let mut spec = draft.spec(selection);
    let (vault, missing) =
        borrow::open_vault(draft, vault_settings, &mut spec.credentials, previous).await;
    for Missing { position, fix, is_invalid } in &missing {
        let placed = &draft.credentials[*position];
        if *is_invalid || !placed.item.optional {
            draft.problems.error(
                &placed.place,
                format!("service `{}` has no secret: {fix}", placed.item.service),
            );
        }
    }
    check_sandbox_env(draft, &spec, &vault);
    check_needs(draft, &spec, &missing);
    report_withheld(draft);
    budget::warn_if_idle(draft, &spec);
    for (credential, variable) in &draft.left_out {
        if let Some(key) = credential.env.iter().find(|name| environment::var(name).is_some()) {
            let place = Place::option(&format!("service {}", credential.service));
            draft.problems.warn(
                &place,
                format!("{key} is not used, because its host is unknown: export {variable}"),
            );
        }
    }
    (spec, vault)
}

pub fn check_sandbox_env(draft: &mut Draft, spec: &PolicySpec, vault: &Vault) {
    for (name, _) in spec.sandbox_env.iter().filter(|(_, v)| vault.has_secret_in(v.as_bytes())) {
        let message = "it holds a real secret, and the sandbox would get it: take it out of `sandbox_env` and of hosts";
        draft.problems.error(&Place::option(&format!("variable {name}")), message);
    }
}

/// Whether a built-in policy is of use even so.
pub fn works_with_no_key(policy: &str) -> bool {
    borrow::lender_of(policy).is_some()
}

/// The terms as they would be with every named secret present. Only the keys of `auto` are looked
/// for, because they decide what that policy is.
pub async fn assume_secrets(
    draft: &mut Draft,
    selection: &Selection,
) -> Result<PolicySpec, Problems> {
    draft.problems.check()?;
    let mut spec = draft.spec(selection);
    let (auto, named): (Vec<_>, Vec<_>) =
        draft.needs.drain(..).partition(|need| need.policy == AUTO);
    let has =
        |needs: &[Need], c: &Credential| needs.iter().any(|n| n.services.contains(&c.service));
    let (mut sought, assumed): (Vec<_>, Vec<_>) =
        spec.credentials.into_iter().partition(|c| has(&auto, c) && !has(&named, c));
    let vault_settings = start::vault_settings(Seed::random(), &Arc::default());
    Vault::open(&vault_settings, &mut sought, &environment::var, None).await;
    spec.credentials = [sought, assumed].concat();
    draft.needs = auto;
    check_needs(draft, &spec, &[]);
    draft.problems.check().map(|()| spec)
}

/// A secret that is there but invalid has its own error already.
fn check_needs(draft: &mut Draft, spec: &PolicySpec, missing: &[Missing]) {
    let is_found = |(position, credential): &(usize, &Credential)| {
        credential.is_usable() || missing.iter().any(|m| m.position == *position && m.is_invalid)
    };
    let found: Vec<_> = spec.credentials.iter().enumerate().filter(is_found).collect();
    for need in &draft.needs {
        if !found.iter().any(|(_, credential)| need.services.contains(&credential.service)) {
            let place = Place::option(&format!("policy {}", need.policy));
            match borrow::lender_of(&need.policy) {
                Some(it) => {
                    draft.problems.warn(&place, format!("no key was found, so {}", it.without))
                }
                None => draft.problems.error(&place, unmet(need, spec, draft)),
            }
        }
    }
}

/// Says where a kit gets no secret for want of a grant, if the person has that secret or needs it.
fn report_withheld(draft: &mut Draft) {
    for Placed { item, place } in &draft.credentials {
        let names = item.source.variables();
        let mut names_and_files =
            names.iter().flat_map(|n| [n.clone(), format!("{n}{FILE_SUFFIX}")]);
        let is_set = names_and_files.any(|name| environment::var(&name).is_some());
        for fix in item.inject.iter().filter_map(|inject| inject.unavailable.as_ref()) {
            let message = format!("service `{}` needs a grant: {fix}", item.service);
            match (item.is_usable(), item.optional) {
                (false, false) if is_set => draft.problems.error(place, message),
                (false, false) => {
                    let service = &item.service;
                    let how = format!("export {}, or run `standin secret set {service}`", names[0]);
                    draft.problems.error(place, format!("{message}. For its secret, {how}"));
                }
                (false, true) if is_set => draft.problems.warn(place, message),
                (true, _) if is_set => {
                    draft.notes.warn(place, format!("a host is left out: {fix}"))
                }
                _ => {}
            }
        }
    }
}

fn unmet(need: &Need, spec: &PolicySpec, draft: &Draft) -> String {
    let kept =
        spec.credentials.iter().filter(|credential| need.services.contains(&credential.service));
    let left_out =
        draft.left_out.iter().filter(|(credential, _)| need.services.contains(&credential.service));
    let mut names: Vec<_> =
        kept.clone().filter_map(|credential| credential.env.first().cloned()).collect();
    names.extend(
        left_out.filter_map(|(credential, host)| {
            Some(format!("{} with {host}", credential.env.first()?))
        }),
    );
    let mut fixes = kept
        .flat_map(|credential| &credential.inject)
        .filter_map(|inject| inject.unavailable.as_ref());
    match (fixes.next(), names.as_slice()) {
        (Some(fix), [] | [_]) => format!("no key was found: {fix}"),
        (_, [name]) => format!("no key was found: export {name}"),
        _ => format!(
            "no key was found: export one of {}. To run with no key, name hosts with --allow HOST",
            names.join(", "),
        ),
    }
}
