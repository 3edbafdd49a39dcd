//! Version 3, in which rules and credentials are capabilities that hold in a phase.

use std::collections::HashSet;

use serde::{Deserialize, de::IgnoredAny};
use serde_yaml::Value;

use super::{
    arguments::Arguments,
    credential::{ApiKey, Wanted},
    network::{self, NetworkEntry},
    oauth::OAuth,
    options::Phase,
};
use crate::{
    policy::{Effect, HostPattern, Rule},
    source::{Loader, Place, Problem},
};

const NAMESPACE: &str = "com.docker.sandbox/";
/// The standard capabilities that have no rule for a proxy, in any version.
const INERT: &str = "agent-context agent-interactive-sessions agent-sessions agent-skill \
    agent-skills git-identity host-mount kit-registry lifecycle long-running port privileged \
    resources sbx ssh-agent usb-device volume";
/// An entry multiplies its hosts by its paths, so the file's size does not bound them.
const MAX_PAIRS: usize = 100_000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Kit {
    capabilities: Vec<Item>,
    /// The members of a `kind: set`.
    kits: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a map with `type` and `config`")]
struct Item {
    r#type: String,
    config: Value,
    optional: bool,
    group: Option<Group>,
    #[serde(rename = "name")]
    _name: IgnoredAny,
    #[serde(rename = "description")]
    _description: IgnoredAny,
    #[serde(rename = "source")]
    _source: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a map with `capabilities`")]
struct Group {
    capabilities: Vec<Item>,
    optional: bool,
    #[serde(rename = "name")]
    _name: IgnoredAny,
    #[serde(rename = "description")]
    _description: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a map with `install` or `runtime`")]
struct Phases {
    install: Lists,
    runtime: Lists,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a map with `allow` or `deny`")]
struct Lists {
    allow: Vec<Value>,
    deny: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a map with `service`, `phase` and `apiKey`"
)]
struct Credential {
    service: String,
    phase: OneOrMore,
    api_key: Option<ApiKey>,
    oauth: Option<OAuth>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "write `install`, `runtime` or `[install, runtime]`")]
enum OneOrMore {
    One(Phase),
    More(Vec<Phase>),
}

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Network { takes_bounds: bool },
    Credential,
    Inert,
    Unknown,
}

struct Reader<'r, 'a> {
    loader: &'r mut Loader<'a>,
    arguments: &'r Arguments,
    network_type: Option<Type>,
    pairs: usize,
    /// The allowed hosts and the hosts that get a secret, in this phase.
    allowed: HashSet<String>,
    injected: Vec<(HostPattern, Place)>,
}

pub fn read(
    loader: &mut Loader<'_>,
    value: Value,
    arguments: &Arguments,
    root: &Place,
) -> Result<(), Problem> {
    let kit: Kit = root.read(value)?;
    for (member, place) in root.items("kits", kit.kits) {
        let reference = member.as_str().or_else(|| member.get("ref")?.as_str());
        let reference =
            reference.ok_or_else(|| place.error("name each kit of a set with `ref`"))?;
        super::needs_parent(loader, reference, place);
    }
    let (allowed, injected) = Default::default();
    let mut reader = Reader { loader, arguments, network_type: None, pairs: 0, allowed, injected };
    let errors_before = reader.loader.draft.problems.errors().count();
    reader.list(kit.capabilities, None, root);
    // A list that did not load would seem to lack every host.
    if reader.loader.draft.problems.errors().count() == errors_before {
        reader.check_injected();
    }
    Ok(())
}

impl Item {
    fn read_type(&self, place: &Place) -> Result<Type, Problem> {
        let typed = self.r#type.trim();
        let standard = typed.strip_prefix(NAMESPACE).unwrap_or_default();
        match standard.split_once('@').unwrap_or((standard, "")) {
            ("network-policy", "1") => Ok(Type::Network { takes_bounds: false }),
            ("network-policy", "2") => Ok(Type::Network { takes_bounds: true }),
            ("credential", "1") => Ok(Type::Credential),
            // Even an optional one is not passed over, since it may deny something.
            ("network-policy" | "credential", _) => Err(place.key("type").error(format!(
                "standin reads network-policy@1, network-policy@2 and credential@1, not {typed}"
            ))),
            (name, _) if INERT.split(' ').any(|inert| inert == name) => Ok(Type::Inert),
            _ if typed.is_empty() => Err(place.error("a capability needs a `type`")),
            _ => Ok(Type::Unknown),
        }
    }
}

impl Reader<'_, '_> {
    /// Reads the `capabilities` of the kit, or of a group that is optional or not.
    fn list(&mut self, items: Vec<Item>, in_optional_group: Option<bool>, owner: &Place) {
        let mut has_network = false;
        for (mut item, place) in owner.items("capabilities", items) {
            let read = match (item.group.take(), in_optional_group) {
                (Some(_), Some(_)) => Err(place.error("groups do not nest: move this one out")),
                (Some(_), None) if !item.r#type.is_empty() || item.optional => {
                    Err(place.error("a group takes its keys inside `group`: move or remove these"))
                }
                (Some(group), None) => self.group(group, &place.key("group")),
                (None, Some(_)) if item.optional => {
                    Err(place.key("optional").error("put `optional` on the group, not on a member"))
                }
                (None, optional) => {
                    item.optional |= optional == Some(true);
                    self.capability(item, &mut has_network, &place)
                }
            };
            self.loader.keep(read);
        }
    }

    fn group(&mut self, group: Group, place: &Place) -> Result<(), Problem> {
        let mut unknown = None;
        for (item, place) in place.items("capabilities", &group.capabilities) {
            if item.group.is_none() && item.read_type(&place)? == Type::Unknown {
                unknown = Some(&item.r#type);
            }
        }
        match unknown.filter(|_| group.optional) {
            Some(unknown) => {
                let note =
                    format!("this optional group is skipped: standin does not know {unknown}");
                self.loader.draft.notes.warn(place, note);
            }
            None => self.list(group.capabilities, Some(group.optional), place),
        }
        Ok(())
    }

    fn capability(
        &mut self,
        item: Item,
        has_network: &mut bool,
        place: &Place,
    ) -> Result<(), Problem> {
        let (kind, at) = (item.read_type(place)?, place.key("config"));
        let config = || self.arguments.expand(item.config, &self.loader.draft.sandbox_env, &at);
        match kind {
            Type::Network { takes_bounds } => {
                let phases = at.read(config()?)?;
                if std::mem::replace(has_network, true) {
                    return Err(place.error("a kit or group has one network-policy: join the two"));
                } else if *self.network_type.get_or_insert(kind) != kind {
                    return Err(place.error("a kit has one version of network-policy: use @2 for both"));
                }
                self.network(phases, takes_bounds, &at)
            }
            Type::Credential => {
                let credential = at.read(config()?)?;
                self.credential(credential, item.optional, &at)
            }
            Type::Inert => Ok(()),
            Type::Unknown if item.optional => {
                let note = format!("the optional capability {} is skipped", item.r#type);
                self.loader.draft.notes.warn(place, note);
                Ok(())
            }
            Type::Unknown => Err(place.key("type").error(format!(
                "the kit requires {}, which standin does not know: if it has no network rule, add `optional: true`",
                item.r#type
            ))),
        }
    }

    /// The other phase is read too, so that a mistake in it is found now.
    fn network(
        &mut self,
        phases: Phases,
        takes_bounds: bool,
        place: &Place,
    ) -> Result<(), Problem> {
        let Phases { install, runtime } = phases;
        for (phase, key, lists) in
            [(Phase::Install, "install", install), (Phase::Runtime, "runtime", runtime)]
        {
            let place = place.key(key);
            let allows = place.items("allow", lists.allow).map(|entry| (Effect::Allow, entry));
            let denies = place.items("deny", lists.deny).map(|entry| (Effect::Deny, entry));
            for (effect, (value, place)) in allows.chain(denies) {
                let entry = match value {
                    Value::String(host) => Ok(NetworkEntry::of(host)),
                    value if takes_bounds => place.read(value),
                    _ => Err(place.error("network-policy@1 lists only hosts: for more, write @2")),
                };
                let Some(entry) = self.loader.keep(entry) else { continue };
                self.pairs = self.pairs.saturating_add(entry.size());
                if self.pairs > MAX_PAIRS {
                    return Err(place
                        .error(format!("a kit has at most {MAX_PAIRS} pairs of host and path")));
                }
                let scopes = self.loader.keep(entry.scopes(effect, &place));
                let holds = phase == self.loader.kits.options.phase;
                for scope in scopes.into_iter().flatten().filter(|_| holds) {
                    self.allowed
                        .extend((effect == Effect::Allow).then(|| scope.host.without_port()));
                    network::add(self.loader, Rule::new(effect, scope), place.clone());
                }
            }
        }
        Ok(())
    }

    fn credential(
        &mut self,
        credential: Credential,
        optional: bool,
        place: &Place,
    ) -> Result<(), Problem> {
        let Credential { service, phase, api_key, oauth } = credential;
        let wanted = Wanted::read(service, (api_key, oauth), place)?;
        let holds = match phase {
            OneOrMore::One(phase) => phase == self.loader.kits.options.phase,
            OneOrMore::More(phases) => phases.contains(&self.loader.kits.options.phase),
        };
        if !holds {
            return wanted.leave_out(self.loader);
        }
        self.injected.extend(wanted.injections.iter().filter_map(|(injection, place)| {
            Some((network::host(&injection.domain, place).ok()?, place.clone()))
        }));
        Wanted { required: !optional, ..wanted }.add(self.loader)
    }

    /// The format has a kit list each host that gets a secret, as the same text.
    fn check_injected(&mut self) {
        for (host, place) in &self.injected {
            let host = host.without_port();
            if !self.allowed.contains(&host) && !self.allowed.contains("**") {
                let fix = "add it to the network-policy's `allow` for the same phase";
                self.loader
                    .draft
                    .problems
                    .error(place, format!("{host} gets a secret but is not allowed: {fix}"));
            }
        }
    }
}
