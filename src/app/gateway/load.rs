//! Turns a tenant's file into a policy with its secrets. Unlike `app::load`, it never looks at the
//! process's variables, keychain or tools.

use std::path::Path;

use super::{keys::Keys, watched::Aspect};
use crate::{
    app::load,
    credential::{Missing, Vault, VaultSettings},
    policy::{Credential, Effect, Kind, NameRules, OAuthGrant, Policy, SecretSource},
    source::{Draft, Place, Placed, Problems, Selection},
};

const NOBODY_TO_ASK: &str = "a gateway has nobody to ask: use `allow` or `deny` in place of `ask`";

/// Reads the file, and gives each credential's source as it is to be read. It blocks.
pub fn read(
    file: &Path,
    common: &Selection,
    keys: &Keys,
) -> Result<(Draft, Vec<SecretSource>), Problems> {
    keys.watched.lock().note(file, Aspect::Contents);
    let selection = Selection { tenant: Some(file.to_owned()), ..common.clone() };
    let mut draft = Draft::load(&selection, &|name| keys.variable(name));
    draft.files.iter().for_each(|file| keys.watched.lock().note(file, Aspect::Contents));

    let asks = |all: &[std::sync::Arc<NameRules>]| all.iter().any(|rules| rules.may_ask());
    for Placed { item, place } in &draft.rules {
        if item.effect == Effect::Ask || asks(&item.name_rules) {
            draft.problems.error(place, NOBODY_TO_ASK);
        }
    }
    let mut sources = Vec::new();
    for Placed { item, place } in &draft.credentials {
        if item.inject.iter().any(|inject| asks(&inject.name_rules)) {
            draft.problems.error(place, NOBODY_TO_ASK);
        }
        let source = check_kind(item).and_then(|()| keys.confine(item));
        sources.extend(draft.problems.keep(source.map_err(|why| place.error(why))));
    }
    draft.problems.check().map(|()| (draft, sources))
}

/// Replicas could not share what these keep.
fn check_kind(credential: &Credential) -> Result<(), String> {
    let kept = match &credential.kind {
        Kind::Login(_) => "a `login`",
        Kind::OAuth(oauth) if oauth.grant == OAuthGrant::RefreshToken => "a refresh token",
        _ => return Ok(()),
    };
    Err(format!(
        "{kept} keeps its state in one process, so a gateway cannot hold it: use a key, or `grant: client_credentials`"
    ))
}

pub async fn open_secrets(
    (draft, sources): &mut (Draft, Vec<SecretSource>),
    common: &Selection,
    keys: &Keys,
    vault_settings: &VaultSettings,
    previous: Option<&Vault>,
) -> Result<(Policy, Vault), Problems> {
    let mut spec = draft.spec(common);
    for (credential, source) in spec.credentials.iter_mut().zip(sources.iter()) {
        credential.source = source.clone();
    }
    // AWS's keys count as variables, which a vault would carry over without reading them again.
    let previous = previous.filter(|_| !sources.contains(&SecretSource::AwsVariables));
    let variables = |name: &str| keys.variable(name);
    let (vault, missing) =
        Vault::open(vault_settings, &mut spec.credentials, &variables, previous).await;
    for Missing { position, fix, is_invalid } in &missing {
        let Placed { item, place } = &draft.credentials[*position];
        let is_named = *is_invalid || matches!(item.source, SecretSource::File(_));
        let fix = if is_named { fix.clone() } else { keys.how_to_provide(item) };
        for inject in &mut spec.credentials[*position].inject {
            inject.unavailable = Some(fix.as_str().into());
        }
        if *is_invalid || !item.optional {
            draft.problems.error(place, format!("service `{}` has no secret: {fix}", item.service));
        }
    }
    load::check_sandbox_env(draft, &spec, &vault);
    draft.problems.check()?;
    for need in draft.needs.iter().filter(|need| !load::works_with_no_key(&need.policy)) {
        let is_needed = |credential: &&Credential| need.services.contains(&credential.service);
        if !spec.credentials.iter().filter(is_needed).any(Credential::is_usable) {
            let fix = match draft.credentials.iter().map(|placed| &placed.item).find(is_needed) {
                Some(credential) => keys.how_to_provide(credential),
                None => "put its endpoint's variable in a file beside the tenant's keys".to_owned(),
            };
            let place = Place::option(&format!("policy {}", need.policy));
            draft.problems.error(&place, format!("no key was found: {fix}"));
        }
    }
    draft.problems.check().map(|()| (Policy::new(spec), vault))
}
