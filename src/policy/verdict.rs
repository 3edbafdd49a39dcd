//! The verdict: `deny` beats `ask` beats `allow`, no match refuses, and order plays no part.

use std::cell::OnceCell;

use http::{HeaderMap, HeaderName, Method, request::Parts};
use smallvec::SmallVec;

use super::{
    Authority, Destination, Effect, HOST_LOOPBACK, Permit, Policy, Question, Reason, Refusal,
    RequestPath, Rule,
    index::{Group, Groups, Reads},
    path::Fit,
    rule::only_reads,
};

/// Headers with which frameworks let a client name another method or path than the one it sent.
const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];
const PATH_OVERRIDES: [&str; 2] = ["x-original-url", "x-rewrite-url"];

#[derive(Debug, Clone, Copy)]
pub enum Action<'a> {
    /// Bytes that standin does not read.
    Tunnel,
    Request(Request<'a>),
}

impl<'a> Action<'a> {
    pub fn request(head: &'a Parts, tls: bool, websocket: bool) -> Self {
        let (path, query) = (head.uri.path(), head.uri.query());
        Self::Request(Request {
            tls,
            method: &head.method,
            path,
            query,
            headers: &head.headers,
            websocket,
        })
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub tls: bool,
    pub method: &'a Method,
    pub path: &'a str,
    pub query: Option<&'a str>,
    pub headers: &'a HeaderMap,
    pub websocket: bool,
}

#[derive(Debug)]
pub enum Verdict<'p> {
    Allow(Permit<'p>),
    Ask(Question<'p>),
    Deny(Refusal),
}

/// What to do with a CONNECT.
#[derive(Debug)]
pub enum Admission {
    /// Judge each request inside.
    Open,
    /// Judge it once, as [`Action::Tunnel`].
    Tunnel,
    /// Nothing inside could be allowed.
    Refuse(Refusal),
}

impl Policy {
    pub fn admit(&self, target: &Authority) -> Admission {
        let groups = self.groups(target);
        if let Err(refusal) = self.check_host(target, &groups) {
            return Admission::Refuse(refusal);
        }
        let reads_requests = |group: &&Group| {
            let Reads { method, path } = group.restrictions_read;
            method || path || !group.injects.is_empty()
        };
        let counts_requests =
            |rule: &Rule| rule.tools.is_some() || (rule.rate.is_some() && !rule.tunnel);
        let must_see_inside =
            groups.iter().any(reads_requests) || self.host_rules(&groups).any(counts_requests);
        if !must_see_inside && self.host_rules(&groups).any(|rule| rule.tunnel) {
            Admission::Tunnel
        } else {
            Admission::Open
        }
    }

    pub fn decide(&self, target: &Authority, action: Action<'_>) -> Verdict<'_> {
        let groups = self.groups(target);
        let judged = self.check_host(target, &groups).and_then(|()| match action {
            Action::Tunnel => self.judge_tunnel(target, &groups),
            Action::Request(request) => self.judge_request(target, &groups, request),
        });
        match judged {
            Ok(permit) if permit.rule.is_some_and(|rule| rule.effect == Effect::Allow) => {
                Verdict::Allow(permit)
            }
            Ok(permit) => Verdict::Ask(Question(permit)),
            Err(refusal) => Verdict::Deny(refusal),
        }
    }

    fn groups(&self, target: &Authority) -> Groups<'_> {
        let mut groups = self.index.groups(target);
        // The host's own services are reached only by an entry that spells out the name and port.
        let spelt_out = |group: &&Group| !group.is_wildcard && group.ports.single().is_some();
        if target.host.as_str() == HOST_LOOPBACK
            && !groups.iter().any(|group| spelt_out(group) && group.lists_host)
        {
            groups.clear();
        }
        groups
    }

    /// The rules that hold for every request to the host.
    pub(super) fn host_rules<'p>(&'p self, groups: &Groups<'p>) -> impl Iterator<Item = &'p Rule> {
        let positions = groups.iter().flat_map(|group| &group.any_path);
        positions.map(|&at| &self.terms.rules[at]).filter(|rule| !rule.scope.is_bounded())
    }

    fn check_host<'p>(&'p self, target: &Authority, groups: &Groups<'p>) -> Result<(), Refusal> {
        if let Some(rule) = decider(self.host_rules(groups).filter(|r| r.effect == Effect::Deny)) {
            return Err(denied(rule, &target.to_string()));
        }
        let is_loopback = target.host.as_str() == HOST_LOOPBACK;
        if groups.iter().any(|group| group.lists_host) || (self.terms.ask_unlisted && !is_loopback)
        {
            return Ok(());
        }
        let entry = if is_loopback { target.to_string() } else { target.as_entry() };
        let missing = self.destinations(groups).find(|destination| destination.inject.allows);
        let fix = match missing.and_then(|destination| destination.inject.unavailable.as_deref()) {
            Some(fix) => fix.to_owned(),
            None => {
                // Alone, `--allow` would replace clearance's list.
                let beside = if self.terms.clearance.is_some() { " -p clearance" } else { "" };
                format!("--allow {}{beside}", shlex::try_quote(&entry).unwrap_or_default())
            }
        };
        Err(Reason::HostNotAllowed.because(format!("{target} is not an allowed host")).fix(fix))
    }

    fn judge_tunnel<'p>(
        &'p self,
        target: &Authority,
        groups: &Groups<'p>,
    ) -> Result<Permit<'p>, Refusal> {
        let rules = || self.host_rules(groups);
        if !matches!(self.admit(target), Admission::Tunnel) {
            return Err(
                Reason::RequestNotAllowed.because(format!("{target} may not pass unopened"))
            );
        }
        if self.terms.read_only && !rules().any(|rule| rule.safe) {
            return Err(read_only(&format!("a tunnel to {target}")));
        }
        Ok(Permit {
            policy: self,
            target: target.clone(),
            tls: false,
            rule: decider(rules()),
            limits: rules().filter(|rule| rule.rate.is_some()).collect(),
            destinations: SmallVec::new(),
        })
    }

    fn judge_request<'p>(
        &'p self,
        target: &Authority,
        groups: &Groups<'p>,
        request: Request<'_>,
    ) -> Result<Permit<'p>, Refusal> {
        let method = request.method.as_str();
        if ["TRACE", "TRACK", "CONNECT"].iter().any(|name| name.eq_ignore_ascii_case(method)) {
            return Err(Reason::RequestNotAllowed.because(format!("{method} is never forwarded")));
        }
        // A WebSocket can carry anything, so it must pass as a read and as a write.
        let methods: &[&str] = if request.websocket { &[method, "POST"] } else { &[method] };
        let parsed = OnceCell::new();
        let path = || parsed.get_or_init(|| RequestPath::new(request.path));
        let described = || format!("{method} {} on {target}", path().as_str());

        let matched = self.matching_rules(groups, methods, &path);
        let grants = |method| {
            let fully = matched.iter().filter(|(_, fit)| *fit == Fit::EveryReading);
            fully.map(|(rule, _)| *rule).filter(move |rule| rule.scope.has_method(method))
        };
        let is_listed = groups.iter().any(|group| group.lists_host);
        let is_granted = !is_listed || methods.iter().all(|method| grants(method).next().is_some());
        let breaks_read_only = self.terms.read_only
            && !methods.iter().all(|m| only_reads(m) || grants(m).any(|rule| rule.safe));
        let destinations: SmallVec<[Destination; 2]> = (self.destinations(groups))
            .map(|destination| {
                let inject = destination.inject;
                let fits = (request.tls || inject.insecure_http)
                    && methods.iter().all(|method| inject.scope.has_method(method))
                    && inject.scope.fit(path) == Fit::EveryReading;
                Destination { fits, ..destination }
            })
            .collect();

        // A bounded entry that only grants matters only where no whole-host entry gives the same.
        let some_secret_lacks = |entry_gives: fn(&Destination) -> bool| {
            let given =
                |at| destinations.iter().any(|entry| entry.position == at && entry_gives(entry));
            !destinations.iter().all(|entry| given(entry.position))
        };
        let wanting = !is_granted || breaks_read_only || some_secret_lacks(|entry| entry.fits);
        let by_whole_host = |rule: &Rule| !rule.scope.is_bounded() && rule.effect == Effect::Allow;
        let leans_on_bounds = !matched.iter().any(|(rule, _)| by_whole_host(rule))
            || (self.terms.read_only && !methods.iter().all(|method| only_reads(method)))
            || some_secret_lacks(|entry| !entry.inject.scope.is_bounded());
        let reads = |part: fn(Reads) -> bool| {
            (groups.iter())
                .any(|g| part(g.restrictions_read) || (leans_on_bounds && part(g.grants_read)))
        };
        let is_torn = |(rule, fit): &(&Rule, Fit)| {
            *fit == Fit::OneReading && (wanting || rule.restricts()) && path().has_two_readings()
        };
        let doubt = if matched.iter().any(is_torn) {
            Some("an escape or `;` in its path changes which rule matches")
        } else {
            let on_method = self.terms.read_only || reads(|reads| reads.method);
            (on_method.then(|| method_doubt(request)).flatten())
                .or_else(|| reads(|reads| reads.path).then(|| path_doubt(request, path()))?)
        };
        if let Some(why) = doubt {
            let message = format!("the origin could read this request another way: {why}");
            return Err(Reason::AmbiguousRequest.because(message));
        }

        let applies = matched.iter().filter(|(r, fit)| r.restricts() || *fit == Fit::EveryReading);
        let applies = applies.map(|(rule, _)| *rule);
        let rule = decider(applies.clone());
        if let Some(rule) = rule.filter(|rule| rule.effect == Effect::Deny) {
            return Err(denied(rule, &described()));
        }
        if !is_granted {
            let entry = entry_allowing(target, methods, path().as_str());
            let refusal =
                Reason::RequestNotAllowed.because(format!("no rule allows {}", described()));
            return Err(refusal.fix(format!("add under allow: {entry}")));
        }
        if breaks_read_only {
            return Err(read_only(&described()));
        }
        Ok(Permit {
            policy: self,
            target: target.clone(),
            tls: request.tls,
            rule,
            limits: applies.filter(|rule| rule.rate.is_some() || rule.tools.is_some()).collect(),
            destinations,
        })
    }

    /// The rules that fit one of `methods`, and at least one reading of the path.
    fn matching_rules<'p, 'r>(
        &'p self,
        groups: &Groups<'p>,
        methods: &[&str],
        path: &impl Fn() -> &'r RequestPath,
    ) -> SmallVec<[(&'p Rule, Fit); 4]> {
        let mut positions = SmallVec::<[usize; 8]>::new();
        for group in groups {
            positions.extend_from_slice(&group.any_path);
            if group.has_path_rules() {
                positions.extend(group.path_rules(path()).copied());
            }
        }
        positions.sort_unstable();
        positions.dedup();
        (positions.iter().map(|&at| &self.terms.rules[at]))
            .filter(|rule| methods.iter().any(|method| rule.scope.has_method(method)))
            .map(|rule| (rule, rule.scope.fit(path)))
            .filter(|(_, fit)| *fit != Fit::No)
            .collect()
    }

    fn destinations<'p>(&'p self, groups: &Groups<'p>) -> impl Iterator<Item = Destination<'p>> {
        groups.iter().flat_map(|group| &group.injects).map(|&(position, entry)| {
            let credential = &self.terms.credentials[position];
            Destination { position, credential, inject: &credential.inject[entry], fits: false }
        })
    }
}

/// The rule whose effect wins. Ties go to the most specific, then by name, never by order.
fn decider<'p>(rules: impl Iterator<Item = &'p Rule>) -> Option<&'p Rule> {
    let rank = |rule: &'p Rule| {
        (rule.effect, !rule.scope.host.is_wildcard(), rule.scope.is_bounded(), &rule.name)
    };
    rules.max_by(|a, b| rank(a).cmp(&rank(b)))
}

fn method_doubt(request: Request<'_>) -> Option<&'static str> {
    let mut parameters = url::form_urlencoded::parse(request.query.unwrap_or("").as_bytes());
    if request.method.as_str().bytes().any(|byte| byte.is_ascii_lowercase()) {
        Some("its method is not in capitals")
    } else if has_header(request.headers, &METHOD_OVERRIDES) {
        Some("it has a header that overrides the method")
    } else if parameters.any(|(name, _)| name == "_method" || name == "$httpMethod") {
        Some("it has a query parameter that overrides the method")
    } else {
        None
    }
}

fn path_doubt(request: Request<'_>, path: &RequestPath) -> Option<&'static str> {
    let overridden = has_header(request.headers, &PATH_OVERRIDES);
    path.doubt.or(overridden.then_some("it has a header that overrides the path"))
}

fn has_header(headers: &HeaderMap, names: &[&str]) -> bool {
    headers.keys().any(|sent| names.iter().any(|name| is_header_alias(sent, name)))
}

/// Whether an origin could take `sent` for `name`: CGI-style servers read `_` and `-` alike.
pub fn is_header_alias(sent: &HeaderName, name: &str) -> bool {
    let fold = |byte| if byte == b'_' { b'-' } else { byte };
    sent.as_str().len() == name.len() && sent.as_str().bytes().map(fold).eq(name.bytes().map(fold))
}

/// The sandbox must not get a wildcard into what a person will paste.
fn entry_allowing(target: &Authority, methods: &[&str], path: &str) -> String {
    let (host, methods) = (target.as_entry(), methods.join(", "));
    let is_plain = !path.contains('*') && !methods.contains('*') && methods != "WRITE";
    match is_plain {
        true => format!("{{ host: {host:?}, methods: [{methods}], paths: [{path:?}] }}"),
        false => {
            "an entry of your own, since a policy would read this request as a wildcard".into()
        }
    }
}

fn denied(rule: &Rule, what: &str) -> Refusal {
    let refusal = Reason::DeniedByRule.because(format!("the policy denies {what}"));
    refusal.by(&rule.name).fix(format!("remove or narrow the deny entry `{}`", rule.scope))
}

fn read_only(what: &str) -> Refusal {
    let refusal = Reason::ReadOnly.because(format!("{what} is refused in read-only mode"));
    refusal.fix("drop --read-only, or mark the entry `safe: true`")
}

#[cfg(test)]
mod tests;
