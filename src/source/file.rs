//! Reads a standin policy file.

mod access;
mod agent;
pub(super) mod client;
mod credential;
mod forge;
mod graphql;
mod inspected;
mod llm;
pub(super) mod login;
mod prices;
mod push;
mod salvage;
mod shape;

use std::{path::Path, sync::Arc};

use ipnet::IpNet;
use serde_yaml::Value;

pub use self::access::FileAccess;
pub(super) use self::{
    credential::{check_inject, header_format, header_name},
    shape::{Text, present},
};
use super::{Loader, Place, Placed, Problem, Problems};
use crate::{
    environment::is_variable_name,
    policy::{Authority, Effect, HostPattern, Methods, PathPattern, Ports, Rule, Scope},
};

/// The JSON Schema of a policy file.
pub fn schema() -> schemars::Schema {
    schemars::schema_for!(shape::File)
}

/// Adds the file to the draft, and gives the services that it and its includes define.
pub(super) fn read(
    loader: &mut Loader<'_>,
    value: Value,
    root: &Place,
    folder: Option<&Path>,
) -> Result<Vec<Arc<str>>, Problem> {
    if value.is_null() {
        return Err(
            root.error("the file is empty: write `allow: [HOST]`, or `allow: []` for nothing")
        );
    }
    let Some(file) = salvage::read::<shape::File>(value, root, &mut loader.draft.problems) else {
        return Ok(Vec::new());
    };
    if let Some(Text(version)) = file.version.filter(|version| version.0 != "1") {
        let message =
            format!("this standin reads version 1, not {version}: write `version: 1`, or upgrade");
        return Err(root.key("version").error(message));
    }
    let mut services = Vec::new();
    for (name, place) in root.items("include", file.include.unwrap_or_default()) {
        services.extend(loader.add(&name, folder, &place));
    }
    let sections = [
        ("allow", Effect::Allow, file.allow),
        ("ask", Effect::Ask, file.ask),
        ("deny", Effect::Deny, file.deny),
    ];
    for (key, effect, entries) in sections {
        let rules = rules(loader, effect, root.items(key, entries.unwrap_or_default()));
        loader.draft.rules.extend(rules);
    }
    for (entry, place) in root.items("clients", file.clients.unwrap_or_default()) {
        client::add(loader, entry.0, place, folder);
    }
    if let Some(block) = file.agent {
        agent::add(loader, block.0, &root.key("agent"));
    }
    for (range, place) in root.items("allow_private", file.allow_private.unwrap_or_default()) {
        let range = loader.keep(private_range(&range, &place));
        loader.draft.allow_private.extend(range);
    }
    for (name, Text(value)) in file.sandbox_env.unwrap_or_default() {
        let place = root.key("sandbox_env").key(&name);
        loader.set_sandbox_variable(name, value, &place);
    }
    prices::add(loader, file.prices.unwrap_or_default(), &root.key("prices"));
    if let Some(budget) = file.budget {
        llm::add_budget(&mut loader.draft, budget, root.key("budget"));
    }
    if let Some(files) = file.files {
        access::add(loader, files, &root.key("files"));
    }
    for (entry, place) in root.items("credentials", file.credentials.unwrap_or_default()) {
        services.extend(credential::add(loader, entry.0, &place, folder));
    }
    services.sort();
    services.dedup();
    Ok(services)
}

fn rules(
    loader: &mut Loader<'_>,
    effect: Effect,
    entries: impl Iterator<Item = (shape::Unread<shape::HostOr<shape::RuleEntry>>, Place)>,
) -> Vec<Placed<Rule>> {
    let placed = entries.filter_map(|(entry, place)| {
        let item = loader.unless_mistaken(|loader, found| {
            rule(loader, effect, salvage::read(entry.into_map(), &place, found)?, &place, found)
        })?;
        Some(Placed { item, place })
    });
    placed.collect()
}

fn rule(
    loader: &mut Loader<'_>,
    effect: Effect,
    entry: shape::RuleEntry,
    place: &Place,
    found: &mut Problems,
) -> Option<Rule> {
    let ports = if effect == Effect::Deny { Ports::any() } else { Ports::of(&[443, 80]) };
    let host = found.keep(loader.host(&entry.host, &ports, place).and_then(|host| match host {
        Filled::Host(host) => Ok(host),
        Filled::Unset(name) => Err(unset(&name, place)),
    }));
    let llm = entry.llm.as_ref().map(shape::llm::Llm::mark);
    let name_rules = inspected::read!(entry, place, found);
    let is_inspected = !name_rules.is_empty() || llm.is_some();
    let looks_inside = entry.methods.is_some() || entry.paths.is_some() || is_inspected;
    let (methods, paths) = bounds(entry.methods, entry.paths, place, found);
    let is_tuned = entry.tunnel || entry.safe || entry.rate.is_some() || is_inspected;
    if effect == Effect::Deny && is_tuned {
        found.error(place, "a deny entry takes only `host`, `methods`, `paths` and `id`");
    } else if entry.tunnel && looks_inside {
        let message =
            "nothing inside a tunnel is seen: drop `tunnel`, or `methods`, `paths` and `mcp`";
        found.error(&place.key("tunnel"), message);
    }
    let name = entry.id.and_then(|typed| found.keep(id(typed, place)));
    let rate = (entry.rate)
        .and_then(|Text(rate)| found.keep(rate.parse().map_err(|e| place.key("rate").error(e))));
    let rule = Rule::new(effect, Scope { host: host?, methods, paths });
    Some(Rule {
        name: name.unwrap_or(rule.name),
        tunnel: entry.tunnel,
        safe: entry.safe,
        rate,
        name_rules,
        llm,
        ..rule
    })
}

pub(super) fn scope(
    host: HostPattern,
    methods: Option<Vec<String>>,
    paths: Option<Vec<String>>,
    place: &Place,
) -> Result<Scope, Problem> {
    let mut found = Problems::default();
    let (methods, paths) = bounds(methods, paths, place, &mut found);
    found.errors().next().cloned().map_or(Ok(Scope { host, methods, paths }), Err)
}

/// A value with a mistake is noted and left out.
fn bounds(
    methods: Option<Vec<String>>,
    paths: Option<Vec<String>>,
    place: &Place,
    found: &mut Problems,
) -> (Option<Methods>, Option<Vec<PathPattern>>) {
    for (key, list) in [("methods", &methods), ("paths", &paths)] {
        if list.as_ref().is_some_and(Vec::is_empty) {
            let message = format!("`{key}` is empty: list some, or remove it to mean all");
            found.error(&place.key(key), message);
        }
    }
    for (method, place) in place.items("methods", methods.iter().flatten()) {
        found.keep(Methods::parse([method.as_str()]).map_err(|error| place.error(error)));
    }
    let path = |(path, place): (String, Place)| {
        found.keep(
            PathPattern::parse(&path).map_err(|error| place.error(format!("{path:?}: {error}"))),
        )
    };
    (
        methods.and_then(|methods| Methods::parse(methods.iter().map(String::as_str)).ok()),
        paths.map(|paths| place.items("paths", paths).filter_map(path).collect()),
    )
}

fn id(Text(id): Text, place: &Place) -> Result<Arc<str>, Problem> {
    if id.trim().is_empty() || id.contains(char::is_control) {
        return Err(place.key("id").error("an id is one line of text, such as `wiki`"));
    }
    Ok(id.trim().into())
}

pub fn service_name(typed: &str) -> Result<Arc<str>, &'static str> {
    let name = typed.trim().to_ascii_lowercase();
    if name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && is_word(&name.replace('.', ""))
    {
        Ok(name.into())
    } else {
        Err("a service's name has only letters, digits, `-`, `_` and `.`, such as `acme`")
    }
}

pub fn is_prefix(text: &str) -> bool {
    is_word(text) && text.len() <= 64
}

fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

fn private_range(typed: &str, place: &Place) -> Result<IpNet, Problem> {
    crate::policy::parse_network(typed).ok_or_else(|| {
        place.error(format!("{typed:?} is not an address or a CIDR: write one such as 10.1.0.0/16"))
    })
}

enum Filled {
    Host(HostPattern),
    Unset(String),
}

fn unset(name: &str, place: &Place) -> Problem {
    place
        .key("host")
        .error(format!("the host needs the variable {name}, which is not set: export it"))
}

impl Loader<'_> {
    /// Reads one entry to its end, so that all its mistakes are told. With any, it gives nothing.
    fn unless_mistaken<T>(
        &mut self,
        read: impl FnOnce(&mut Self, &mut Problems) -> Option<T>,
    ) -> Option<T> {
        let mut found = Problems::default();
        let entry = read(self, &mut found);
        let is_mistaken = self.draft.problems.take_over(found);
        entry.filter(|_| !is_mistaken)
    }

    /// Reads a host pattern, with each `${NAME}` filled in, and each `${A|B}` from the first that is
    /// set. A variable's value is never shown.
    fn host(&mut self, typed: &str, ports: &Ports, entry: &Place) -> Result<Filled, Problem> {
        let error = |message: String| entry.key("host").error(message);
        let (mut filled, mut rest) = (String::new(), typed);
        while let Some((before, after)) = rest.split_once("${") {
            let are_names = |(names, _): &(&str, &str)| names.split('|').all(is_variable_name);
            let (names, after) = (after.split_once('}').filter(are_names))
                .ok_or_else(|| error(format!("{typed:?}: write a variable as ${{NAME}}")))?;
            let placed = |name: &str| Placed { item: name.to_owned(), place: entry.key("host") };
            self.draft.host_variables.extend(names.split('|').map(placed));
            let set =
                |name| Some((name, (self.variables)(name).filter(|it| !it.trim().is_empty())?));
            let Some((name, value)) = names.split('|').find_map(set) else {
                return Ok(Filled::Unset(names.replace('|', " or ")));
            };
            let host = host_in(value.trim())
                .ok_or_else(|| error(format!("{name} must hold one host, or a URL")))?;
            // The agent needs the endpoint too, unless the URL has room for a secret.
            if !value.contains(|c: char| c == '@' || c == '?' || c.is_control()) {
                self.draft.sandbox_env.entry(name.to_owned()).or_insert(value);
            }
            filled.extend([before, &host]);
            rest = after;
        }
        let is_filled = !filled.is_empty();
        filled.push_str(rest);
        HostPattern::parse(&filled, ports).map(Filled::Host).map_err(|cause| match is_filled {
            true => error(format!("{typed:?} is not a host once its variables are filled in")),
            false => error(cause.to_string()),
        })
    }

    pub(super) fn set_sandbox_variable(&mut self, name: String, value: String, place: &Place) {
        if !is_variable_name(&name) {
            self.draft.problems.error(place, "a variable's name has only letters, digits and `_`");
        } else if value.contains(['\n', '\r', '\0']) {
            self.draft
                .problems
                .error(place, "an env file cannot hold a line break: make the value one line");
        } else {
            self.draft.sandbox_env.insert(name, value);
        }
    }
}

/// A variable gives one host and perhaps a port, never a wildcard.
fn host_in(value: &str) -> Option<String> {
    let host = if value.contains("://") {
        let url = url::Url::parse(value).ok()?;
        let port = url.port().map(|port| format!(":{port}"));
        url.host_str()?.to_owned() + &port.unwrap_or_default()
    } else {
        value.trim_end_matches('/').to_owned()
    };
    let is_label_or_port = host.bytes().all(|byte| byte.is_ascii_digit());
    (is_label_or_port || Authority::parse(&host, Some(443)).is_ok()).then_some(host)
}

#[cfg(test)]
mod tests;
