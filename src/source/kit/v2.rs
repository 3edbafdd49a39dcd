//! Version 2, and its draft, which says `caps` for `permissions`.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_yaml::Value;

use super::{
    arguments::Arguments,
    credential::{ApiKey, Wanted},
    network,
    oauth::OAuth,
};
use crate::{
    policy::Effect,
    source::{Loader, Place, Problem, file::Text},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Kit {
    extends: Option<String>,
    mixins: Vec<IgnoredAny>,
    permissions: Permissions,
    caps: Permissions,
    credentials: Vec<Value>,
    environment: Environment,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a map with `network`")]
struct Permissions {
    network: Lists,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a map with `allow` or `deny`")]
struct Lists {
    allow: Vec<String>,
    deny: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a map with `variables`")]
struct Environment {
    variables: BTreeMap<String, Text>,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a map with `service` and `apiKey`"
)]
struct Credential {
    service: String,
    required: bool,
    api_key: Option<ApiKey>,
    oauth: Option<OAuth>,
    #[serde(rename = "description")]
    _description: IgnoredAny,
    #[serde(rename = "provider")]
    _provider: IgnoredAny,
}

pub fn read(
    loader: &mut Loader<'_>,
    value: Value,
    arguments: &Arguments,
    root: &Place,
) -> Result<(), Problem> {
    let kit: Kit = root.read(arguments.expand(value, &loader.draft.sandbox_env, root)?)?;
    kit.extends.inspect(|parent| super::needs_parent(loader, parent, root.key("extends")));
    if !kit.mixins.is_empty() {
        loader.draft.notes.warn(&root.key("mixins"), "mixins are not fetched: add each with -p");
    }
    for (key, Permissions { network: lists }) in
        [("permissions", kit.permissions), ("caps", kit.caps)]
    {
        let place = root.key(key).key("network");
        network::add_hosts(loader, Effect::Allow, place.items("allow", lists.allow));
        network::add_hosts(loader, Effect::Deny, place.items("deny", lists.deny));
    }
    let variables = root.key("environment").key("variables");
    super::variables::set_all(loader, kit.environment.variables, &variables);
    for (credential, place) in root.items("credentials", kit.credentials) {
        let added = add_credential(loader, credential, &place);
        loader.keep(added);
    }
    Ok(())
}

fn add_credential(loader: &mut Loader<'_>, value: Value, place: &Place) -> Result<(), Problem> {
    let Credential { service, required, api_key, oauth, .. } = place.read(value)?;
    Wanted { required, ..Wanted::read(service, (api_key, oauth), place)? }.add(loader)
}
