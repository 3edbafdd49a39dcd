//! The verdict: `deny` beats `ask` beats `allow`, no match refuses, and order plays no part.

use std::cell::OnceCell;

use smallvec::SmallVec;

use super::{
    Action, Authority, Destination, Effect, Fix, HOST_LOOPBACK, Permit, Policy, Question, Reason,
    Refusal, Request, RequestPath, Rule,
    index::{Group, Groups, Reads},
    overrides,
    path::Fit,
    rule::only_reads,
};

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
            return Admission::Refuse(
                self.as_background(target, Action::Tunnel).unwrap_or(refusal),
            );
        }
        let reads_requests = |group: &&Group| {
            let Reads { method, path } = group.restrictions_read;
            method || path || !group.injects.is_empty()
        };
        let counts_requests =
            |rule: &Rule| rule.is_inspected() || (rule.rate.is_some() && !rule.tunnel);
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
            Ok(permit) => (self.as_background(target, action))
                .map_or(Verdict::Ask(Question(permit)), Verdict::Deny),
            Err(refusal) => Verdict::Deny(self.as_background(target, action).unwrap_or(refusal)),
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
        positions.map(|&at| &self.spec.rules[at]).filter(|rule| !rule.scope.is_bounded())
    }

    fn check_host<'p>(&'p self, target: &Authority, groups: &Groups<'p>) -> Result<(), Refusal> {
        if let Some(rule) = decider(self.host_rules(groups).filter(|r| r.effect == Effect::Deny)) {
            return Err(denied(rule, &target.to_string()));
        }
        let is_loopback = target.host.as_str() == HOST_LOOPBACK;
        if groups.iter().any(|group| group.lists_host) || (self.spec.ask_unlisted && !is_loopback) {
            return Ok(());
        }
        let injects = groups.iter().flat_map(|group| &group.injects);
        let mut injects = injects.map(|&(at, entry)| &self.spec.credentials[at].inject[entry]);
        let missing = injects.find(|inject| inject.allows);
        let fix = match missing.and_then(|inject| inject.unavailable.as_deref()) {
            Some(advice) => Fix::Advice(advice.to_owned()),
            None => Fix::AllowHost(target.clone(), self.spec.hints.beside_allow),
        };
        Err(Reason::HostNotAllowed
            .because(format!("{target} is not an allowed host"))
            .mended_by(fix))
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
        if self.spec.read_only && !rules().any(|rule| rule.safe) {
            return Err(read_only(&format!("a tunnel to {target}")));
        }
        Ok(Permit {
            policy: self,
            target: target.clone(),
            tls: false,
            rule: decider(rules()),
            limits: rules().filter(|rule| rule.rate.is_some()).collect(),
            destinations: SmallVec::new(),
            rests_on_method: false,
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
        let changes_nothing =
            |rule: &Rule| rule.safe || (method == "POST" && rule.passes_only_queries());
        let breaks_read_only = self.spec.read_only
            && !methods.iter().all(|m| only_reads(m) || grants(m).any(changes_nothing));
        let destinations = self.destinations(groups, request.tls, methods, &path);

        // A bounded entry that only grants matters only where no whole-host entry gives the same.
        let some_secret_lacks = |entry_gives: fn(&Destination) -> bool| {
            let given =
                |at| destinations.iter().any(|entry| entry.position == at && entry_gives(entry));
            !destinations.iter().all(|entry| given(entry.position))
        };
        let wanting = !is_granted || breaks_read_only || some_secret_lacks(|entry| entry.fits);
        let by_whole_host = |rule: &Rule| !rule.scope.is_bounded() && rule.effect == Effect::Allow;
        let leans_on_bounds = !matched.iter().any(|(rule, _)| by_whole_host(rule))
            || (self.spec.read_only && !methods.iter().all(|method| only_reads(method)))
            || some_secret_lacks(|entry| !entry.inject.scope.is_bounded());
        let reads = |part: fn(Reads) -> bool| {
            (groups.iter())
                .any(|g| part(g.restrictions_read) || (leans_on_bounds && part(g.grants_read)))
        };
        let is_torn = |(rule, fit): &(&Rule, Fit)| {
            *fit == Fit::OneReading && (wanting || rule.restricts()) && path().has_two_readings()
        };
        let rests_on_method = self.spec.read_only || reads(|reads| reads.method);
        let doubt = if matched.iter().any(is_torn) {
            Some("an escape or `;` in its path changes which rule matches")
        } else {
            let path_doubt = || path().doubt.or_else(|| overrides::of_path(request));
            (rests_on_method.then(|| overrides::of_method(request)).flatten())
                .or_else(|| reads(|reads| reads.path).then(path_doubt)?)
        };
        if let Some(why) = doubt {
            return Err(overrides::ambiguous(why));
        }

        let applies = matched.iter().filter(|(r, fit)| r.restricts() || *fit == Fit::EveryReading);
        let applies = applies.map(|(rule, _)| *rule);
        let rule = decider(applies.clone());
        if let Some(rule) = rule.filter(|rule| rule.effect == Effect::Deny) {
            return Err(denied(rule, &described()));
        }
        if !is_granted {
            let (target, path) = (target.clone(), path().as_str().to_owned());
            let methods = methods.iter().map(|method| method.to_string()).collect();
            let refusal =
                Reason::RequestNotAllowed.because(format!("no rule allows {}", described()));
            return Err(refusal.mended_by(Fix::AllowRequest { target, methods, path }));
        }
        if breaks_read_only {
            return Err(read_only(&described()));
        }
        Ok(Permit {
            policy: self,
            target: target.clone(),
            tls: request.tls,
            rule,
            limits: applies.filter(|rule| rule.is_limit()).collect(),
            destinations,
            rests_on_method,
        })
    }

    /// The rules that fit one of `methods`, and at least one reading of the path.
    fn matching_rules<'p, 'r>(
        &'p self,
        groups: &Groups<'p>,
        methods: &[&str],
        path: &impl Fn() -> &'r RequestPath,
    ) -> SmallVec<[(&'p Rule, Fit); 4]> {
        let fitting = groups.iter().flat_map(|group| {
            let any_path = group.any_path.iter().map(|at| (*at, Fit::EveryReading));
            any_path.chain(group.rule_paths.fits(path))
        });
        (fitting.map(|(at, fit)| (&self.spec.rules[at], fit)))
            .filter(|(rule, _)| methods.iter().any(|method| rule.scope.has_method(method)))
            .collect()
    }

    fn destinations<'p, 'r>(
        &'p self,
        groups: &Groups<'p>,
        tls: bool,
        methods: &[&str],
        path: &impl Fn() -> &'r RequestPath,
    ) -> SmallVec<[Destination<'p>; 2]> {
        let mut destinations = SmallVec::new();
        for group in groups {
            let by_path = group.inject_paths.fits(path);
            let mut entries = SmallVec::<[_; 4]>::from_slice(&group.injects);
            entries.extend(by_path.iter().map(|(at, _)| *at));
            entries.sort_unstable();
            entries.dedup();
            destinations.extend(entries.into_iter().map(|at @ (position, entry)| {
                let credential = &self.spec.credentials[position];
                let inject = &credential.inject[entry];
                let fits = (tls || inject.insecure_http)
                    && methods.iter().all(|method| inject.scope.has_method(method))
                    && (inject.scope.paths.is_none() || by_path.contains(&(at, Fit::EveryReading)));
                Destination { position, credential, inject, fits }
            }));
        }
        destinations
    }
}

/// The rule whose effect wins. Ties go to the most specific, then by name, never by order.
fn decider<'p>(rules: impl Iterator<Item = &'p Rule>) -> Option<&'p Rule> {
    let rank = |rule: &'p Rule| {
        (rule.effect, !rule.scope.host.is_wildcard(), rule.scope.is_bounded(), &rule.name)
    };
    rules.max_by(|a, b| rank(a).cmp(&rank(b)))
}

fn denied(rule: &Rule, what: &str) -> Refusal {
    let refusal = Reason::DeniedByRule.because(format!("the policy denies {what}"));
    refusal.by(&rule.name).fix(format!("remove or narrow the deny entry `{}`", rule.scope.brief()))
}

fn read_only(what: &str) -> Refusal {
    let refusal = Reason::ReadOnly.because(format!("{what} is refused in read-only mode"));
    refusal.fix("drop --read-only, or mark the entry `safe: true`")
}

#[cfg(test)]
mod tests;
