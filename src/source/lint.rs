//! Entries that load, but do not do what their writer would expect.

use std::collections::HashMap;

use super::{Draft, Place, Placed, Problems, conflict::is_built_in};
use crate::policy::{Effect, HOST_LOOPBACK, Host, HostPattern, Inject, Rule, Scope, is_public};

/// Domains under which anyone can get a name. No such list is complete.
const SHARED_DOMAINS: &str = "amazonaws.com appspot.com atlassian.net auth0.com azure-api.net \
    azure.com azurecr.io azureedge.net azurewebsites.net cloudfront.net cloudfunctions.net \
    databricks.com deno.dev firebaseapp.com fly.dev github.dev github.io githubusercontent.com \
    gitlab.io googleapis.com herokuapp.com hf.space huggingface.cloud jfrog.io modal.run \
    myshopify.com netlify.app ngrok-free.app ngrok.app ngrok.io okta.com on.aws onrender.com \
    pages.dev railway.app replit.app run.app salesforce.com service-now.com sharepoint.com \
    slack.com snowflakecomputing.com supabase.co trycloudflare.com vercel.app visualstudio.com \
    web.app windows.net workers.dev zendesk.com";

/// Adds a warning for each. A secret that is missing or withheld is not warned about.
pub fn find(draft: &mut Draft) {
    let Draft { rules, credentials, allow_private, problems, notes, .. } = draft;
    let [allows, asks, denies] = [Effect::Allow, Effect::Ask, Effect::Deny]
        .map(|effect| ByHost::new(rules.iter().filter(|rule| rule.item.effect == effect)));
    let unreachable = |scope: &Scope| {
        let host = scope.host.single_host();
        let is_private = |ip| !is_public(ip) && !allow_private.iter().any(|net| net.contains(&ip));
        if let Some(deny) = denies.covering(scope, |_| true) {
            Some(format!("the deny entry `{}` covers it: remove one of them", deny.scope))
        } else if scope.methods.as_ref().is_some_and(|methods| methods.are_never_forwarded()) {
            Some("TRACE and CONNECT requests are never forwarded: remove it".to_owned())
        } else if let Some(ip) = host.as_ref().and_then(Host::known_ip).filter(|ip| is_private(*ip))
        {
            Some(format!("{ip} is not public: add `allow_private: [\"{ip}\"]` to a policy file"))
        } else if host?.as_str() == HOST_LOOPBACK && scope.host.ports().single().is_none() {
            Some(format!("this host needs one port: write `{HOST_LOOPBACK}:PORT`"))
        } else {
            None
        }
    };
    for Placed { item: rule, place } in rules.iter().filter(|r| r.item.effect != Effect::Deny) {
        let is_plain_allow = rule.effect == Effect::Allow && !rule.has_other_purpose();
        if let Some(why) = unreachable(&rule.scope) {
            never_matches(problems, &rule.scope, &why, place);
        } else if let Some(ask) = asks.covering(&rule.scope, |_| is_plain_allow) {
            let why = format!("the ask entry `{}` covers it and wins: narrow that", ask.scope);
            never_matches(problems, &rule.scope, &why, place);
        } else if let Some(wider) = allows.covering(&rule.scope, |wider| {
            is_plain_allow
                && !is_built_in(place)
                && rule.scope.is_bounded()
                && !wider.scope.is_bounded()
        }) {
            let fix = "remove that entry, or list what to refuse under `deny`";
            let message =
                format!("this limits nothing, since all of {} is allowed: {fix}", wider.scope);
            problems.warn(place, message);
        }
    }
    for Placed { item, place } in credentials.iter() {
        for inject in item.inject.iter().filter(|inject| inject.unavailable.is_none()) {
            let host = &inject.scope.host;
            let why =
                unreachable(&inject.scope).or_else(|| plain_http_only(inject)).or_else(|| {
                    let is_allowed = inject.allows || allows.overlap(host) || asks.overlap(host);
                    let quoted = shlex::try_quote(&host.to_string()).ok()?.into_owned();
                    (!is_allowed)
                        .then(|| format!("the kit does not allow that host: pass --allow {quoted}"))
                });
            if let Some(why) = why {
                never_matches(problems, &inject.scope, &why, place);
            } else if host.is_wildcard() {
                let goes = format!(
                    "the secret of `{}` goes to every host that matches {host}",
                    item.service
                );
                let fix = match inject.allows {
                    true => "name your own host under `inject`".to_owned(),
                    false => format!("grant only your own, with --grant {}=HOST", item.service),
                };
                match is_shared(host) {
                    true => problems.warn(place, format!("{goes}, other tenants' too: {fix}")),
                    false => notes.warn(place, format!("{goes}: unless all are yours, {fix}")),
                }
            }
        }
    }
}

fn never_matches(problems: &mut Problems, scope: &Scope, why: &str, place: &Place) {
    problems.warn(place, format!("`{scope}` can never take effect, because {why}"));
}

fn plain_http_only(inject: &Inject) -> Option<String> {
    (inject.scope.host.ports().single() == Some(80) && !inject.insecure_http).then(|| {
        "a secret is not sent over plain HTTP: drop `:80`, or set `insecure_http: true`".to_owned()
    })
}

/// Whether a wildcard is known to span the names of several owners.
fn is_shared(pattern: &HostPattern) -> bool {
    let text = pattern.without_port();
    let Some((_, tail)) = text.rsplit_once('*') else { return false };
    let fixed = tail.split_once('.').map_or("", |(_, fixed)| fixed);
    let is_registry = match fixed.split('.').collect::<Vec<_>>()[..] {
        [_] => true,
        [second, top] => top.len() == 2 && ["ac", "co", "com", "net", "org"].contains(&second),
        _ => false,
    };
    let is_under =
        |domain| fixed.strip_suffix(domain).is_some_and(|s| s.is_empty() || s.ends_with('.'));
    is_registry || SHARED_DOMAINS.split(' ').any(is_under)
}

/// Rules by their one host, so that a long policy is not compared with itself entry by entry.
#[derive(Default)]
struct ByHost<'d> {
    single: HashMap<Host, Vec<&'d Rule>>,
    wildcards: Vec<&'d Rule>,
}

impl<'d> ByHost<'d> {
    fn new(rules: impl Iterator<Item = &'d Placed<Rule>>) -> Self {
        let mut this = Self::default();
        for Placed { item, .. } in rules {
            match item.scope.host.single_host() {
                Some(host) => this.single.entry(host).or_default().push(item),
                None => this.wildcards.push(item),
            }
        }
        this
    }

    fn near(&self, pattern: &HostPattern) -> impl Iterator<Item = &'d Rule> {
        let same = pattern.single_host().and_then(|host| self.single.get(&host));
        same.into_iter().flatten().chain(&self.wildcards).copied()
    }

    fn covering(&self, scope: &Scope, counts: impl Fn(&Rule) -> bool) -> Option<&'d Rule> {
        self.near(&scope.host).find(|rule| counts(rule) && rule.scope.covers(scope))
    }

    fn overlap(&self, pattern: &HostPattern) -> bool {
        let others = pattern.is_wildcard().then(|| self.single.values().flatten().copied());
        let mut candidates = self.near(pattern).chain(others.into_iter().flatten());
        candidates.any(|rule| rule.scope.host.overlaps(pattern))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warnings(policy: &str) -> Vec<String> {
        let mut draft = Draft::from_text("p", policy, &|_| None);
        draft.problems.check().unwrap();
        find(&mut draft);
        draft.problems.warnings().map(|warning| warning.message.clone()).collect()
    }

    fn injecting(host: &str) -> String {
        format!("credentials: [{{ service: a, env: A, inject: ['{host}'] }}]")
    }

    #[test]
    fn entries_that_cannot_do_what_they_say_are_found() {
        for (policy, expected) in [
            ("{ allow: [a.b.test], deny: ['**.test'] }", "the deny entry `**.test` covers it"),
            (
                "{ allow: [{ host: a.test, paths: [/a/b] }], deny: [{ host: a.test, paths: ['/a/**'] }] }",
                "the deny entry `a.test /a/**` covers it",
            ),
            ("{ allow: [a.test], ask: ['*.test'] }", "the ask entry `*.test` covers it"),
            ("allow: [a.test, { host: a.test, methods: [GET] }]", "this limits nothing"),
            ("allow: [{ host: a.test, methods: [TRACE] }]", "never forwarded"),
            ("allow: ['localhost:3000']", "allow_private: [\"127.0.0.1\"]"),
            ("allow: [host.standin.internal]", "needs one port"),
            (&injecting("a.test:80"), "insecure_http"),
            (&injecting("*.openai.azure.com"), "other tenants"),
            (&injecting("api.*.amazonaws.com"), "other tenants"),
            (&injecting("acme*.co.uk"), "other tenants"),
            (&injecting("api.acme.*"), "other tenants"),
        ] {
            let found = warnings(policy);
            assert!(found.len() == 1 && found[0].contains(expected), "{policy}: {found:?}");
        }
    }

    #[test]
    fn entries_that_only_narrow_one_another_are_not() {
        for policy in [
            "{ allow: ['**.test'], deny: [a.test] }",
            "{ allow: [a.test], deny: ['a.test:80', { host: a.test, methods: [WRITE] }] }",
            "{ allow: [{ host: a.test, paths: [/ab] }], deny: [{ host: a.test, paths: ['/a/**'] }] }",
            "allow: [a.test, { host: a.test, methods: [POST], rate: 1/s }]",
            "{ allow: [10.0.0.1], allow_private: [10.0.0.0/8] }",
            &injecting("*.notazure.com"),
        ] {
            assert_eq!(warnings(policy), [""; 0], "{policy}");
        }
    }
}
