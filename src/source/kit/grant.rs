//! Where a kit may send a secret: where a built-in policy sends it too, and where the person says.

use std::collections::BTreeSet;

use http::header::AUTHORIZATION;

use crate::{
    environment::Variables,
    policy::{Credential, Inject, Kind, SecretSource},
    source::{Draft, Loader, Place, Placed, builtin},
};

/// The credentials of all built-in policies.
pub struct Pairings {
    builtins: Draft,
}

impl Pairings {
    pub fn of<'l>(loader: &'l mut Loader<'_>) -> &'l Self {
        loader.kits.pairings.get_or_insert_with(|| Self::read(loader.variables))
    }

    fn read(variables: Variables<'_>) -> Self {
        let mut loader = Loader::new(variables);
        for (name, _) in builtin::ALL {
            loader.add(name, None, &Place::option(name));
        }
        Self { builtins: loader.draft }
    }

    pub fn service(&self, name: &str) -> Option<&Credential> {
        self.builtins.credentials.iter().map(|placed| &placed.item).find(|c| &*c.service == name)
    }

    fn twin(&self, asked: &Credential) -> Option<&Placed<Credential>> {
        self.builtins.credentials.iter().find(|builtin| holds_same_secret(&builtin.item, asked))
    }

    /// What to do about a host to which the secret may not go.
    fn fix(&self, asked: &Credential, inject: &Inject) -> String {
        let (service, host) = (&asked.service, &inject.scope.host);
        let secret =
            asked.env.first().map_or_else(|| format!("its `{service}` secret"), String::clone);
        let wish = format!("the kit would send {secret} to {host}");
        let grant = match shlex::try_quote(&host.to_string()) {
            Ok(host) if !inject.scope.host.is_wildcard() => {
                format!("if you trust that host, pass --grant {service}={host}")
            }
            _ => format!("pass --grant {service}=HOST for each of those hosts that you trust"),
        };
        let waiting = self.builtins.left_out.iter().find(|(c, _)| holds_same_secret(c, asked));
        match (self.twin(asked).map(|twin| &twin.item), waiting) {
            (Some(twin), _) => {
                let hosts =
                    whole_hosts(twin).map(|theirs| match theirs.scope.host.overlaps(host) {
                        true if !takes_header(theirs, inject) => {
                            format!("{} only in {}", theirs.scope.host, theirs.header)
                        }
                        _ => theirs.scope.host.to_string(),
                    });
                let (name, hosts) = (&twin.service, Vec::from_iter(BTreeSet::from_iter(hosts)));
                format!(
                    "{wish}, and the built-in policy `{name}` sends it to {}: {grant}",
                    hosts.join(", ")
                )
            }
            (None, Some((_, endpoint))) => {
                format!("{wish}: export {endpoint} to name your own, or {grant}")
            }
            (None, None) => format!("{wish}: {grant}"),
        }
    }
}

fn holds_same_secret(builtin: &Credential, asked: &Credential) -> bool {
    let is_same_kind = match (&builtin.kind, &asked.kind) {
        (Kind::Aws(ours), Kind::Aws(theirs)) => {
            theirs.services.iter().all(|s| ours.services.contains(s))
        }
        (ours, theirs) => ours == theirs,
    };
    is_same_kind
        && asked.env.first().map_or(builtin.service == asked.service, |v| builtin.env.contains(v))
}

fn whole_hosts(credential: &Credential) -> impl Iterator<Item = &Inject> {
    credential.inject.iter().filter(|inject| !inject.scope.is_bounded())
}

/// In a header of the kit's choice, even the right host might store the secret or show it.
fn takes_header(builtin: &Inject, asked: &Inject) -> bool {
    asked.header == AUTHORIZATION || asked.header == builtin.header
}

/// Narrows each entry to the hosts that may have the secret. For the rest it counts as missing.
pub fn limit(loader: &mut Loader<'_>, asked: Credential) -> Credential {
    let grants = loader.kits.options.grant.clone();
    let pairings = Pairings::of(loader);
    let twin = pairings.twin(&asked);
    let (mut entries, mut leans_on_twin) = (Vec::new(), false);
    for inject in &asked.inject {
        let wanted = &inject.scope.host;
        let mut hosts: Vec<_> = (grants.iter().filter(|grant| grant.service == asked.service))
            .filter_map(|grant| wanted.intersection(grant.host.as_ref().unwrap_or(wanted)))
            .collect();
        let paired = (twin.into_iter().flat_map(|twin| whole_hosts(&twin.item)))
            .filter(|theirs| takes_header(theirs, inject))
            .filter_map(|theirs| wanted.intersection(&theirs.scope.host));
        for host in paired {
            if !hosts.iter().any(|g| g.covers_hosts(&host) && g.ports().covers(host.ports())) {
                leans_on_twin = true;
                hosts.push(host);
            }
        }
        let is_whole = hosts.iter().any(|host| host.covers_hosts(wanted));
        let unavailable = (!is_whole).then(|| pairings.fix(&asked, inject).into());
        entries
            .extend(hosts.into_iter().map(|host| Inject { scope: host.into(), ..inject.clone() }));
        entries.extend(unavailable.map(|fix| Inject { unavailable: Some(fix), ..inject.clone() }));
    }
    let Some(twin) = twin.filter(|_| leans_on_twin) else {
        return Credential { inject: entries, ..asked };
    };
    // The kit picks the service too, and with it a keychain entry that may hold any other secret.
    let source = match (asked.source, asked.env.first()) {
        (SecretSource::Default { .. }, Some(name)) if twin.item.service != asked.service => {
            SecretSource::Env(name.clone())
        }
        (source, _) => source,
    };
    let endpoints =
        pairings.builtins.host_variables.iter().filter(|name| name.place.is_beside(&twin.place));
    let endpoints: Vec<_> = endpoints
        .filter_map(|name| pairings.builtins.sandbox_env.get_key_value(&name.item))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    loader.draft.sandbox_env.extend(endpoints);
    Credential { inject: entries, source, ..asked }
}
