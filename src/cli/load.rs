//! Turns the policy options into a policy with its secrets.

use std::sync::Arc;

use crate::{
    credential::{Keeper, Missing, Vault},
    environment,
    policy::{Policy, Terms},
    proxy::Generation,
    source::{Draft, Need, Place, Problems, Selection},
};

pub struct Loaded {
    pub generation: Arc<Generation>,
    /// What was read: its files, variables and warnings.
    pub draft: Draft,
}

pub async fn load(selection: &Selection, keeper: &Keeper) -> Result<Loaded, Problems> {
    finish(Draft::load(selection, &environment::var), selection, keeper, None).await
}

pub async fn finish(
    mut draft: Draft,
    selection: &Selection,
    keeper: &Keeper,
    previous: Option<&Vault>,
) -> Result<Loaded, Problems> {
    draft.problems.check()?;
    let (terms, vault) = open_secrets(&mut draft, selection, keeper, previous).await;
    draft.problems.check()?;
    Ok(Loaded { generation: Generation::new(Policy::new(terms), vault), draft })
}

/// Reads the draft's secrets, and adds a problem to it for each that it cannot do without.
pub async fn open_secrets(
    draft: &mut Draft,
    selection: &Selection,
    keeper: &Keeper,
    previous: Option<&Vault>,
) -> (Terms, Vault) {
    let mut terms = draft.terms(selection);
    let (vault, missing) =
        Vault::open(keeper, &mut terms.credentials, &environment::var, previous).await;
    for Missing { position, fix, is_invalid } in &missing {
        let placed = &draft.credentials[*position];
        if *is_invalid || !placed.item.optional {
            draft.problems.error(
                &placed.place,
                format!("service `{}` has no secret: {fix}", placed.item.service),
            );
        }
    }
    let is_invalid = |service: &Arc<str>| {
        missing.iter().any(|missing| {
            missing.is_invalid && terms.credentials[missing.position].service == *service
        })
    };
    let is_found = |service: &Arc<str>| {
        terms.credentials.iter().any(|c| c.service == *service && c.is_usable())
    };
    for need in draft
        .needs
        .iter()
        .filter(|need| !need.services.iter().any(|s| is_found(s) || is_invalid(s)))
    {
        let message = unmet(need, &terms, draft);
        draft.problems.error(&Place::option(&format!("policy {}", need.policy)), message);
    }
    for (credential, variable) in &draft.left_out {
        if let Some(key) = credential.env.iter().find(|name| environment::var(name).is_some()) {
            let place = Place::option(&format!("service {}", credential.service));
            draft.problems.warn(
                &place,
                format!("{key} is not used, because its host is unknown: export {variable}"),
            );
        }
    }
    (terms, vault)
}

fn unmet(need: &Need, terms: &Terms, draft: &Draft) -> String {
    let kept =
        terms.credentials.iter().filter(|credential| need.services.contains(&credential.service));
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
