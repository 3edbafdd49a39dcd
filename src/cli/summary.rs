//! What a policy allows and which secret goes where, in a few lines.

use std::collections::BTreeSet;

use crate::{
    credential::Vault,
    policy::{Effect, Policy},
    terminal::Printable,
};

/// Each list shows at most `most` items.
pub fn lines(policy: &Policy, vault: &Vault, most: usize) -> Vec<String> {
    let terms = policy.terms();
    let mut lines = Vec::new();
    for (position, credential) in terms.credentials.iter().enumerate() {
        let Some(origin) = vault.origin(position) else { continue };
        let usable = || credential.inject.iter().filter(|inject| inject.unavailable.is_none());
        let whole_hosts: Vec<_> = usable()
            .filter(|inject| !inject.scope.is_bounded())
            .map(|inject| &inject.scope.host)
            .collect();
        let widest = usable().filter(|inject| {
            !inject.scope.is_bounded() || !whole_hosts.contains(&&inject.scope.host)
        });
        let hosts = listed(widest.map(|inject| inject.scope.to_string()), most);
        lines.push(format!("secret {} (from {origin}) goes to {hosts}", credential.service));
    }
    for (effect, verb) in
        [(Effect::Allow, "allows"), (Effect::Ask, "asks about"), (Effect::Deny, "denies")]
    {
        let rules = policy.written_rules().iter().filter(|rule| rule.effect == effect);
        let scopes = listed(
            rules.map(|rule| {
                format!("{}{}", rule.scope, if rule.tunnel { " (tunnel)" } else { "" })
            }),
            most,
        );
        lines.extend((!scopes.is_empty()).then(|| format!("{verb} {scopes}")));
    }
    if !terms.allow_private.is_empty() {
        lines.push(format!(
            "allowed hosts may lead to {}",
            listed(terms.allow_private.iter().map(ToString::to_string), most)
        ));
    }
    lines.extend(
        terms
            .read_only
            .then(|| "read-only: refuses all but GET, HEAD, OPTIONS and `safe` entries".to_owned()),
    );
    lines.push(
        if terms.ask_unlisted { "asks about any other host" } else { "refuses everything else" }
            .to_owned(),
    );
    lines.iter().map(|line| Printable(line).to_string()).collect()
}

fn listed(items: impl Iterator<Item = String>, most: usize) -> String {
    let items: BTreeSet<_> = items.collect();
    let shown = items.iter().take(most).map(String::as_str).collect::<Vec<_>>().join(", ");
    if items.len() > most { format!("{shown} and {} more", items.len() - most) } else { shown }
}
