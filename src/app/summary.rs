//! What a policy allows and which secret goes where, in a few lines.

use std::collections::BTreeSet;

use crate::{
    credential::Vault,
    policy::{Effect, Policy},
    source::Draft,
    terminal::Printable,
};

/// Each list shows at most `most` items.
pub fn lines(policy: &Policy, vault: &Vault, most: usize) -> Vec<String> {
    let spec = policy.spec();
    let mut lines = Vec::new();
    for (position, credential) in spec.credentials.iter().enumerate() {
        let Some(location) = vault.location(position) else { continue };
        let usable = || credential.inject.iter().filter(|inject| inject.unavailable.is_none());
        let whole_hosts: Vec<_> = usable()
            .filter(|inject| !inject.scope.is_bounded())
            .map(|inject| &inject.scope.host)
            .collect();
        let widest = usable().filter(|inject| {
            !inject.scope.is_bounded() || !whole_hosts.contains(&&inject.scope.host)
        });
        let hosts = listed(widest.map(|inject| inject.scope.to_string()), most);
        lines.push(format!("secret {} (from {location}) goes to {hosts}", credential.service));
    }
    lines.extend(narrowed(policy));
    lines.extend(spec.budgets.iter().map(|budget| format!("model calls stop at {budget}")));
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
    if !spec.allow_private.is_empty() {
        lines.push(format!(
            "allowed hosts may lead to {}",
            listed(spec.allow_private.iter().map(ToString::to_string), most)
        ));
    }
    lines
        .extend(spec.read_only.then(|| {
            "read-only: refuses all but GET, HEAD, OPTIONS and `safe` entries".to_owned()
        }));
    lines.push(
        if spec.ask_unlisted { "asks about any other host" } else { "refuses everything else" }
            .to_owned(),
    );
    lines.iter().map(|line| Printable(line).to_string()).collect()
}

/// What --repo and --push leave of each forge's token.
pub fn narrowed(policy: &Policy) -> impl Iterator<Item = String> {
    policy.spec().credentials.iter().filter(|it| it.is_usable()).filter_map(|credential| {
        let mut rules = credential.inject.iter().flat_map(|inject| &inject.name_rules);
        Some(format!("secret {} {}", credential.service, rules.find_map(|it| it.terms.routes())?))
    })
}

/// The secrets that go nowhere and why, and the sandbox's other variables.
pub fn details(policy: &Policy, draft: &Draft) -> Vec<String> {
    let spec = policy.spec();
    let unused = spec.credentials.iter().filter(|c| c.optional && !c.is_usable()).filter_map(|c| {
        let fixes = c.inject.iter().filter_map(|inject| inject.unavailable.as_deref());
        Some((&c.service, fixes.min_by_key(|fix| fix.len())?.to_owned()))
    });
    let waiting = draft.left_out.iter().map(|(c, host)| (&c.service, format!("export {host}")));
    let mut lines: Vec<_> = (unused.chain(waiting))
        .map(|(service, fix)| format!("secret {service} is left out: {fix}"))
        .collect();
    let names = listed(spec.sandbox_env.keys().cloned(), usize::MAX);
    lines.extend((!names.is_empty()).then(|| format!("sets in the sandbox: {names}")));
    lines.iter().map(|line| Printable(line).to_string()).collect()
}

fn listed(items: impl Iterator<Item = String>, most: usize) -> String {
    let items: BTreeSet<_> = items.collect();
    let shown = items.iter().take(most).map(String::as_str).collect::<Vec<_>>().join(", ");
    if items.len() > most { format!("{shown} and {} more", items.len() - most) } else { shown }
}
