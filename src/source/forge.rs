//! Sees that `--repo` and `--push` have a forge to limit, and that nothing leads round them.

mod options;

use std::{path::Path, sync::Arc};

use serde_yaml::Value;

pub use self::options::Options;
use self::options::Repo;
use super::{AUTO, Draft, Loader, Place, Placed, builtin};
use crate::policy::{Credential, Host, HostPattern, Ports};

/// A credential that the options limit.
#[derive(Debug)]
pub struct Forge {
    pub service: Arc<str>,
    pub remote: Host,
    /// Its repositories can be in groups within groups.
    pub nests: bool,
}

impl Forge {
    pub(super) fn holds(&self, repo: &Repo) -> bool {
        is_on(repo, &self.remote) && (self.nests || repo.name.matches('/').count() == 1)
    }
}

fn is_on(repo: &Repo, remote: &Host) -> bool {
    repo.host.as_ref().is_none_or(|host| is_within(host, remote))
}

/// A forge may take SSH at a name of its own, such as `ssh.` and its host.
fn is_within(host: &Host, remote: &Host) -> bool {
    let start = host.as_str().strip_suffix(remote.as_str());
    start.is_some_and(|start| start.is_empty() || start.ends_with('.'))
}

/// The built-in policies that have a forge, each with its remote.
fn built_in() -> impl Iterator<Item = (&'static str, Host)> {
    builtin::ALL.iter().filter(|(_, text)| text.contains("forge:")).filter_map(|(name, text)| {
        let policy: Value = serde_yaml::from_str(text).ok()?;
        Some((*name, Host::parse(policy["credentials"][0]["forge"]["remote"].as_str()?).ok()?))
    })
}

/// Adds the built-in policy for each repository that no policy so far has a forge for.
pub(super) fn bring_in(loader: &mut Loader<'_>) {
    for repo in loader.narrowing.repos.clone() {
        if loader.draft.forges.iter().any(|forge| is_on(&repo, &forge.remote)) {
            continue;
        }
        let Some((name, _)) = built_in().find(|(_, remote)| is_on(&repo, remote)) else { continue };
        let services = loader.add(name, Some(Path::new("")), &Place::option("--repo"));
        loader.draft.names.push(name.to_owned());
        // The forge's token is reason enough to start, with no model's key.
        for need in loader.draft.needs.iter_mut().filter(|need| need.policy == AUTO) {
            need.services.extend(services.iter().cloned());
        }
    }
}

pub(super) fn check(draft: &mut Draft, options: &Options) {
    if !options.are_given() || draft.problems.errors().next().is_some() {
        return;
    }
    let Draft { forges, credentials, problems, .. } = draft;
    forges.retain(|forge| credentials.iter().any(|it| it.item.service == forge.service));
    let policies = || Vec::from_iter(built_in().map(|(name, _)| format!("-p {name}"))).join(" or ");
    for repo in options.repos.iter().filter(|repo| !forges.iter().any(|forge| forge.holds(repo))) {
        let name = &repo.name;
        let message = match &repo.host {
            Some(host) if !forges.iter().any(|forge| is_within(host, &forge.remote)) => format!(
                "no credential has a `forge` block for {host}: copy a built-in policy and name that host in it, or for an SSH alias write --repo {name}"
            ),
            _ => format!(
                "no forge in the policy can have {name}: write OWNER/NAME with nothing after it, and if the policy lacks its forge add {}",
                policies()
            ),
        };
        problems.error(&Place::option("--repo"), message);
    }
    if forges.is_empty() && options.repos.is_empty() {
        let message = format!(
            "the policy has no forge to limit: add --repo . or {}. For another host, put `push` on its entry",
            policies()
        );
        problems.error(&Place::option("--push"), message);
    }
    let is_limited = |it: &Credential| forges.iter().any(|forge| forge.service == it.service);
    for Placed { item, place } in credentials.iter() {
        let others = credentials.iter().map(|it| &it.item).filter(|it| it.service != item.service);
        let rival =
            others.filter(|other| is_limited(other)).find(|other| shares_a_host(item, other));
        let service = &item.service;
        if let Some(Credential { service: other, .. }) = rival {
            let fix = "--repo and --push can limit only one: pick it with --services";
            problems.error(
                place,
                format!("services `{service}` and `{other}` share a host, and {fix}"),
            );
        } else if !is_limited(item) && item.inject.iter().any(|inject| inject.git.is_some()) {
            problems.warn(place, format!("--repo and --push do not limit service `{service}`, which has no `forge` block: put `push` and `paths` on its entries"));
        }
    }
}

fn shares_a_host(one: &Credential, other: &Credential) -> bool {
    let overlaps = |host| other.inject.iter().any(|theirs| theirs.scope.host.overlaps(host));
    one.inject.iter().any(|ours| overlaps(&ours.scope.host))
}

/// git over SSH would be judged by nothing.
pub fn refuse_tunnels(Draft { forges, rules, problems, .. }: &mut Draft) {
    for Placed { item, place } in rules.iter().filter(|rule| rule.item.tunnel) {
        let hosts = &item.scope.host;
        let leads_to = |Forge { remote, .. }: &Forge| match hosts.single_host() {
            Some(host) => is_within(&host, remote),
            None => HostPattern::parse(remote.as_str(), &Ports::any())
                .is_ok_and(|it| it.overlaps(hosts)),
        };
        if forges.iter().any(leads_to) {
            let why = format!("--repo and --push cannot see inside a tunnel to {hosts}");
            problems.error(place, format!("{why}: drop it, and git will use HTTPS"));
        }
    }
}
