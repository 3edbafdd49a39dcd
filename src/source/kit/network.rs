//! A kit's hosts, and the rules made of them.

use serde::Deserialize;

use crate::{
    policy::{Effect, HOST_LOOPBACK, HostPattern, Ports, Rule, Scope},
    source::{Loader, Place, Placed, Problem, file},
};

const METHODS: [&str; 9] =
    ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT"];

/// An entry of `network-policy@2`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a host, or a map with `hosts`")]
pub struct NetworkEntry {
    hosts: Vec<String>,
    #[serde(default, deserialize_with = "file::present")]
    methods: Option<Vec<String>>,
    #[serde(default, deserialize_with = "file::present")]
    paths: Option<Vec<String>>,
}

/// In a kit, a host with no port is every port, and `*` is every host.
pub fn host(typed: &str, place: &Place) -> Result<HostPattern, Problem> {
    let star = if typed.trim().split(':').next() == Some("*") { "*" } else { "" };
    HostPattern::parse(&format!("{star}{}", typed.trim()), &Ports::any())
        .map_err(|why| place.error(format!("{typed:?}: {why}")))
}

pub fn add_hosts(
    loader: &mut Loader<'_>,
    effect: Effect,
    hosts: impl Iterator<Item = (String, Place)>,
) {
    for (typed, place) in hosts {
        if let Some(host) = loader.keep(host(&typed, &place)) {
            add(loader, Rule::new(effect, host.into()), place);
        }
    }
}

pub fn add(loader: &mut Loader<'_>, item: Rule, place: Place) {
    let host = &item.scope.host;
    if item.effect == Effect::Allow
        && host.single_host().is_some_and(|host| host.as_str() == HOST_LOOPBACK)
    {
        let fix = format!("if you mean to, pass --allow {HOST_LOOPBACK}:PORT");
        loader
            .draft
            .problems
            .warn(&place, format!("a kit cannot open this machine's ports: {fix}"));
    } else {
        loader.draft.rules.push(Placed { item, place });
    }
}

impl NetworkEntry {
    pub fn of(host: String) -> Self {
        Self { hosts: vec![host], methods: None, paths: None }
    }

    /// How many pairs of a host and a path it stands for.
    pub fn size(&self) -> usize {
        self.hosts.len().saturating_mul(self.paths.as_ref().map_or(1, Vec::len))
    }

    /// What the entry is about, a host at a time.
    pub fn scopes(self, effect: Effect, place: &Place) -> Result<Vec<Scope>, Problem> {
        if self.hosts.is_empty() {
            return Err(place.key("hosts").error("`hosts` is empty: list some"));
        }
        let is_bounded = self.methods.is_some();
        if self.paths.is_some() && !is_bounded {
            return Err(place.key("paths").error("`paths` needs `methods`: add `methods: [ANY]`"));
        }
        let methods = self.methods.map(|listed| methods(listed, &place.key("methods")));
        let methods = methods.transpose()?.flatten();
        let scope = |(typed, at): (String, Place)| {
            if is_bounded && effect == Effect::Allow && typed.contains('*') {
                return Err(
                    at.error("an allow with `methods` cannot have a wildcard: name each host")
                );
            }
            file::scope(host(&typed, &at)?, methods.clone(), self.paths.clone(), place)
        };
        place.items("hosts", self.hosts).map(scope).collect()
    }
}

/// `None` is every method.
fn methods(listed: Vec<String>, place: &Place) -> Result<Option<Vec<String>>, Problem> {
    let listed: Vec<_> = listed.iter().map(|method| method.trim().to_owned()).collect();
    if listed == ["ANY"] {
        return Ok(None);
    }
    for (position, method) in listed.iter().enumerate() {
        if !METHODS.contains(&method.as_str()) {
            let known = METHODS.join(", ");
            return Err(place.error(format!("{method:?}: write ANY alone, or some of {known}")));
        } else if listed[..position].contains(method) {
            return Err(place.error(format!("{method} is listed twice: remove one")));
        }
    }
    Ok(Some(listed))
}
