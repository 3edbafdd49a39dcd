//! `standin explain`: the proxy's own verdict on a request, with no DNS, connection or secret.

use std::{collections::BTreeSet, process::ExitCode, sync::Arc};

use http::{HeaderMap, Method};
use serde::Serialize;
use url::Url;

use super::output;
use crate::{
    app::{Failure, Outcome, load, process},
    environment,
    inspect::route,
    policy::{Action, Admission, Authority, Permit, Policy, Refusal, Request, Verdict},
    source::{Draft, Selection},
    terminal::Printable,
};

#[derive(clap::Args)]
pub struct Args {
    /// Such as GET, or CONNECT
    method: String,

    /// Such as https://api.example.com/v1/models, or HOST:PORT after CONNECT
    url: String,

    /// Print an object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "lowercase")]
enum Decision {
    Allow,
    #[default]
    Deny,
    Ask,
}

#[derive(Default, Serialize)]
struct Explanation {
    decision: Decision,
    reason: Option<&'static str>,
    message: String,
    rule: Option<Arc<str>>,
    /// Where the rule is written.
    place: Option<String>,
    fix: Option<String>,
    /// The services whose secrets the request can get.
    services: BTreeSet<Arc<str>>,
    notes: BTreeSet<String>,
}

struct Typed {
    method: Method,
    url: Url,
    target: Authority,
    /// As typed, since a URL parser would resolve the `..` that the proxy refuses.
    path: String,
}

pub fn run(args: Args) -> Outcome {
    let typed = Typed::read(&args.method, &args.url)?;
    process::forbid_dumps()?;
    let mut draft = Draft::load(&args.selection, &environment::var);
    let policy =
        Policy::new(process::block_on(load::assume_secrets(&mut draft, &args.selection))??);
    let mut explanation = explain(&policy, &typed);
    explanation.place = explanation.rule.as_ref().and_then(|name| place_of(name, &draft));
    if args.json {
        output::json(&explanation)?;
    } else {
        explanation.lines().iter().try_for_each(|line| output::line(Printable(line)))?;
    }
    Ok(ExitCode::from(match explanation.decision {
        Decision::Allow => 0,
        Decision::Deny => 1,
        Decision::Ask => 3,
    }))
}

impl Typed {
    fn read(method: &str, url: &str) -> Result<Self, Failure> {
        let method = method.trim().to_ascii_uppercase().parse().map_err(|_| {
            Failure::new("write the method and then the URL, as in GET https://example.com/")
        })?;
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("https", url.trim()));
        let unreadable = |why: &dyn std::fmt::Display| {
            Failure::new(format!(
                "cannot read the URL: {why}: write one such as https://example.com/a"
            ))
        };
        let url = Url::parse(&format!("{scheme}://{rest}")).map_err(|why| unreadable(&why))?;
        if !["http", "https", "ws", "wss"].contains(&url.scheme()) {
            return Err(Failure::new("for what is not HTTP, write CONNECT HOST:PORT"));
        }
        let target = Authority::parse(
            url.authority().rsplit('@').next().unwrap_or(""),
            url.port_or_known_default(),
        )
        .map_err(|why| unreadable(&why))?;
        let before_query = rest.split(['?', '#']).next().unwrap_or("");
        let path = before_query.find('/').map_or("/", |at| &before_query[at..]).to_owned();
        Ok(Self { method, url, target, path })
    }
}

fn explain(policy: &Policy, Typed { method, url, target, path }: &Typed) -> Explanation {
    let (tls, websocket) =
        (matches!(url.scheme(), "https" | "wss"), url.scheme().starts_with("ws"));
    let headers = &HeaderMap::new();
    let request = Request { tls, method, path, query: url.query(), headers, websocket };
    let is_connect = method == Method::CONNECT;
    let (action, message) = match policy.admit(target) {
        Admission::Refuse(refusal) => return refusal.into(),
        Admission::Tunnel if is_connect || tls || websocket => {
            (Action::Tunnel, format!("a tunnel to {target}, which passes unopened"))
        }
        Admission::Open if is_connect => {
            let message =
                format!("CONNECT to {target}, which is opened: each request inside is judged");
            return Explanation { decision: Decision::Allow, message, ..<_>::default() };
        }
        _ => (Action::Request(request), format!("{method} {path} on {target}")),
    };
    let (decision, permit) = match policy.decide(target, action) {
        Verdict::Allow(permit) => (Decision::Allow, permit),
        Verdict::Ask(question) => (Decision::Ask, question.approved()),
        Verdict::Deny(refusal) => return refusal.into(),
    };
    let checked = permit.limits().iter().try_for_each(|entry| {
        entry.name_rules.iter().try_for_each(|rules| route::check_path(rules, entry, method, path))
    });
    if let Err(refusal) = checked {
        return refusal.into();
    }
    match target.host.known_ip().map(|ip| permit.vet(ip)) {
        Some(Err(refusal)) => refusal.into(),
        _ => Explanation { decision, message, ..permitted(&permit) },
    }
}

fn permitted(permit: &Permit<'_>) -> Explanation {
    let grants = permit.destinations().iter().filter_map(|destination| destination.grant());
    let services: BTreeSet<_> = grants.map(|grant| grant.credential.service.clone()).collect();
    let withheld = (permit.destinations().iter())
        .filter(|destination| !services.contains(&destination.credential.service))
        .map(|destination| {
            let why = destination.inject.unavailable.as_deref();
            let why = why.unwrap_or("its inject entry is not for this scheme, method or path");
            format!("service `{}` sends no secret: {why}", destination.credential.service)
        });
    let limits = permit.limits().iter().flat_map(|rule| {
        let rate = rule.rate.map(|rate| format!("`{}` allows at most {rate}", rule.name));
        let judged = rule.name_rules.iter().map(|names| names.protocol.wording().judged);
        rate.into_iter().chain(judged.map(|what| format!("`{}` judges each {what}", rule.name)))
    });
    let notes = withheld.chain(limits).collect();
    Explanation { rule: permit.rule().cloned(), services, notes, ..<_>::default() }
}

/// A written rule shares its name's allocation with the policy made from it. An `inject` entry's
/// rule is made anew, so that one is found by its text.
fn place_of(name: &Arc<str>, draft: &Draft) -> Option<String> {
    let written = draft.rules.iter().find(|rule| Arc::ptr_eq(&rule.item.name, name));
    let implied = draft.credentials.iter().find(|placed| {
        placed
            .item
            .inject
            .iter()
            .filter_map(|inject| inject.implied_rule())
            .any(|r| r.name == *name)
    });
    let place = written.map(|rule| &rule.place).or(implied.map(|credential| &credential.place));
    place.map(ToString::to_string)
}

impl From<Refusal> for Explanation {
    fn from(Refusal { reason, message, rule, fix }: Refusal) -> Self {
        let fix = fix.map(|fix| fix.to_string());
        Self { reason: Some(reason.code()), message, rule, fix, ..Self::default() }
    }
}

impl Explanation {
    fn lines(&self) -> Vec<String> {
        let message = &self.message;
        let mut lines = vec![match self.decision {
            Decision::Allow => format!("allow {message}"),
            Decision::Ask => format!("ask about {message}"),
            Decision::Deny => format!("deny {}: {message}", self.reason.unwrap_or_default()),
        }];
        let place = self.place.as_ref().map(|place| format!(" ({place})")).unwrap_or_default();
        lines.extend(self.rule.iter().map(|rule| format!("rule: {rule}{place}")));
        lines.extend(self.services.iter().map(|service| format!("secret: {service}")));
        lines.extend(self.notes.iter().map(|note| format!("note: {note}")));
        lines.extend(self.fix.iter().map(|fix| format!("fix: {fix}")));
        lines
    }
}
