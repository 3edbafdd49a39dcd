//! Version 1, in which a credential is spread over several blocks that its service's name joins.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_yaml::Value;

use super::{
    arguments::Arguments,
    credential::{Injection, Wanted},
    grant::Pairings,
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
    network: Network,
    credentials: Credentials,
    environment: Environment,
    oauth: Option<OAuth>,
    /// Variables whose secrets are required.
    secrets: Vec<String>,
    /// Hosts, each with a service whose header is well known.
    egress: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a map with `allowedDomains`"
)]
struct Network {
    allowed_domains: Vec<String>,
    denied_domains: Vec<String>,
    service_domains: BTreeMap<String, String>,
    service_auth: BTreeMap<String, Auth>,
    #[serde(rename = "publishedPorts")]
    _published_ports: IgnoredAny,
}

#[derive(Clone, Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a map with `headerName` and `valueFormat`"
)]
struct Auth {
    header_name: String,
    value_format: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a map with `sources`")]
struct Credentials {
    sources: BTreeMap<String, Source>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a map with `env`")]
struct Source {
    env: Vec<String>,
    required: bool,
    /// Never read, or a kit could have any file of the host sent away.
    file: Option<IgnoredAny>,
    #[serde(rename = "priority")]
    _priority: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a map with `variables`"
)]
struct Environment {
    variables: BTreeMap<String, Text>,
    proxy_managed: Vec<String>,
}

#[derive(Default)]
struct Services(BTreeMap<String, Wanted>);

impl Services {
    fn get(&mut self, name: &str, place: &Place) -> &mut Wanted {
        self.0.entry(name.trim().to_ascii_lowercase()).or_insert_with_key(|service| Wanted {
            service: service.clone(),
            variables: Vec::new(),
            required: false,
            injections: Vec::new(),
            oauth: None,
            place: place.clone(),
        })
    }
}

pub fn read(
    loader: &mut Loader<'_>,
    value: Value,
    arguments: &Arguments,
    root: &Place,
) -> Result<(), Problem> {
    let kit: Kit = root.read(arguments.expand(value, &loader.draft.sandbox_env, root)?)?;
    let Kit { network: lists, environment, .. } = kit;
    let at = root.key("network");
    kit.extends.inspect(|parent| super::needs_parent(loader, parent, root.key("extends")));
    network::add_hosts(loader, Effect::Allow, at.items("allowedDomains", lists.allowed_domains));
    network::add_hosts(loader, Effect::Deny, at.items("deniedDomains", lists.denied_domains));
    super::variables::set_all(
        loader,
        environment.variables,
        &root.key("environment").key("variables"),
    );

    let (mut services, mut owners) = (Services::default(), BTreeMap::new());
    for (service, source) in kit.credentials.sources {
        let place = root.key("credentials").key("sources").key(&service);
        if source.file.is_some() {
            let note =
                "a kit cannot have a file read: name it in the key's variable with _FILE added";
            loader.draft.notes.warn(&place.key("file"), note);
        }
        let wanted = services.get(&service, &place);
        wanted.variables.extend(source.env.first().cloned());
        wanted.required = source.required;
        owners.extend(source.env.iter().map(|name| (name.trim().to_owned(), service.clone())));
    }
    let managed = root.key("environment").items("proxyManaged", environment.proxy_managed);
    let secrets = root.items("secrets", kit.secrets).map(|secret| (secret, true));
    for ((name, place), required) in secrets.chain(managed.map(|name| (name, false))) {
        let name = name.trim();
        let wanted = services.get(&owners.get(name).cloned().unwrap_or(service_of(name)), &place);
        wanted.variables.push(name.to_owned());
        wanted.required |= required;
    }

    let auths: BTreeMap<_, _> = (lists.service_auth.into_iter())
        .map(|(service, auth)| (service.trim().to_ascii_lowercase(), auth))
        .collect();
    let domains =
        lists.service_domains.into_iter().map(|pair| (pair, at.key("serviceDomains"), false));
    let egress = kit.egress.into_iter().map(|pair| (pair, root.key("egress"), true));
    for ((domain, service), list, is_well_known) in domains.chain(egress) {
        let place = list.key(&domain);
        let wanted = services.get(&service, &place);
        let auth = (auths.get(&wanted.service).cloned())
            .or_else(|| is_well_known.then(|| well_known(loader, &wanted.service))?);
        let (header, format) = auth.map(|auth| (auth.header_name, auth.value_format)).unzip();
        let header = header.unwrap_or_default();
        wanted.injections.push((Injection { domain, header, format, ..<_>::default() }, place));
    }
    if let Some(oauth) = kit.oauth {
        let place = root.key("oauth");
        match oauth.service.clone() {
            Some(service) => services.get(&service, &place).oauth = Some((oauth, place.clone())),
            None => oauth.refuse(loader, None, &place)?,
        }
    }
    for mut wanted in services.0.into_values() {
        wanted.variables.dedup();
        let added = wanted.add(loader);
        loader.keep(added);
    }
    Ok(())
}

/// The service of a variable that no source lists.
fn service_of(variable: &str) -> String {
    let name = variable.to_ascii_lowercase();
    let mut stems =
        ["_api_key", "_token", "_key", "_secret"].iter().map(|end| name.strip_suffix(end));
    match variable {
        "GH_TOKEN" => "github".to_owned(),
        _ => stems.find_map(|stem| stem).unwrap_or(&name).to_owned(),
    }
}

fn well_known(loader: &mut Loader<'_>, service: &str) -> Option<Auth> {
    let inject = Pairings::of(loader).service(service)?.inject.first()?;
    Some(Auth { header_name: inject.header.to_string(), value_format: inject.format.clone() })
}
