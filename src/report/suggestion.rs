//! Drafts a policy from the refusals and approvals in an audit log.
//!
//! The sandbox chose every host, method and path here. So the draft holds only `allow` entries,
//! each is tried against the real verdict first, and what was left out is said in comments.

mod trial;

use std::{collections::BTreeMap, fmt};

use self::trial::Wanted;
use super::{Decision, Line, shortened};
use crate::{
    policy::{Authority, Fix, Host, Reason, RequestPath},
    terminal::Printable,
};

const MAX_HOSTS: usize = 200;
const MAX_REQUESTS_A_HOST: usize = 100;
const MAX_NOTES: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Breadth {
    /// The very methods and paths that were refused.
    Requests,
    Hosts,
}

pub struct Suggestion {
    breadth: Breadth,
    wanted: BTreeMap<Authority, BTreeMap<Wanted, Tally>>,
    left_out: LeftOut,
}

/// How often a request was refused, and how often a person let it go on under `--ask`.
#[derive(Default, Clone, Copy)]
struct Tally {
    refused: u64,
    approved: u64,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { refused, approved: 0 } => write!(f, "{refused} refused"),
            Self { refused: 0, approved } => write!(f, "{approved} approved"),
            Self { refused, approved } => write!(f, "{approved} approved, {refused} refused"),
        }
    }
}

/// Counts by host and cause. Past the limit, they are counted under no host.
#[derive(Default, Clone)]
struct LeftOut(BTreeMap<(Option<Authority>, &'static str), u64>);

impl Suggestion {
    pub fn new(breadth: Breadth) -> Self {
        Self { breadth, wanted: BTreeMap::new(), left_out: LeftOut::default() }
    }

    pub fn add(&mut self, line: &Line<'_>) {
        if let Some(target) = line.approved.then(|| line.target()).flatten() {
            let wanted = Wanted::of(line, self.breadth, line.status == Some(101));
            return self.want(target, wanted, Tally { approved: 1, refused: 0 });
        }
        let is = |reason: Reason| line.reason.as_deref() == Some(reason.code());
        if line.decision != Decision::Deny || is(Reason::Background) {
            return;
        }
        let Some(target) = line.target() else {
            return self.left_out.add(None, "it named no valid host", 1);
        };
        if let Some(fix) = line.allowing_fix() {
            let wanted = match fix {
                Fix::AllowTunnel(_) => Wanted::Tunnel,
                Fix::AllowRequest { methods, .. } => {
                    Wanted::of(line, self.breadth, methods.len() > 1)
                }
                _ => Wanted::of(line, self.breadth, false),
            };
            self.want(target, wanted, Tally { approved: 0, refused: 1 });
        } else if is(Reason::PrivateAddress) {
            let earlier = self.wanted.remove(&target).unwrap_or_default();
            self.left_out.add(
                Some(target),
                trial::PRIVATE,
                1 + earlier.values().map(|tally| tally.refused).sum::<u64>(),
            );
        } else if is(Reason::DeniedByRule) {
            // The entry may be newer than a refusal of the same request for want of a rule.
            let denied = Wanted::of(line, self.breadth, false);
            let earlier = self.wanted.get_mut(&target).and_then(|all| all.remove(&denied));
            let count = 1 + earlier.unwrap_or_default().refused;
            self.left_out.add(Some(target), "a `deny` entry refused it", count);
        } else {
            let why = "an `allow` entry would not help; `standin log --denied` has the fix";
            self.left_out.add(Some(target), why, 1);
        }
    }

    fn want(&mut self, target: Authority, wanted: Wanted, more: Tally) {
        if self.wanted.len() >= MAX_HOSTS && !self.wanted.contains_key(&target) {
            return self.left_out.add(None, "too many hosts were refused", 1);
        }
        let all = self.wanted.entry(target.clone()).or_default();
        if all.len() >= MAX_REQUESTS_A_HOST && !all.contains_key(&wanted) {
            return self.left_out.add(Some(target), "too many paths were refused; try --hosts", 1);
        }
        let tally = all.entry(wanted).or_default();
        tally.approved += more.approved;
        tally.refused += more.refused;
    }
}

impl Line<'_> {
    /// The fix that it was logged with, if an `allow` entry was all that it lacked. A WebSocket is
    /// logged as a GET, and must pass as a POST too.
    pub fn allowing_fix(&self) -> Option<Fix> {
        let (target, logged) = (self.target()?, self.fix.as_deref()?);
        let (method, path) = (self.method.as_deref()?, self.path.as_deref().unwrap_or(""));
        let request = |methods: &[&str]| Fix::AllowRequest {
            target: target.clone(),
            methods: methods.iter().map(|method| method.to_string()).collect(),
            path: RequestPath::new(path).as_str().to_owned(),
        };
        let whole = [Fix::AllowHost(target.clone(), ""), Fix::AllowTunnel(target.clone())];
        let mut possible =
            whole.into_iter().chain([request(&[method]), request(&[method, "POST"])]);
        possible.find(|fix| logged.starts_with(shortened(&fix.to_string())))
    }

    fn target(&self) -> Option<Authority> {
        let text = self.host.as_deref()?;
        let host = text.parse::<std::net::IpAddr>().map(Host::from).or_else(|_| Host::parse(text));
        Some(Authority { host: host.ok()?, port: self.port.filter(|port| *port != 0)? })
    }
}

impl LeftOut {
    fn add(&mut self, target: Option<Authority>, why: &'static str, count: u64) {
        let key = (target, why);
        let has_room = self.0.len() < MAX_NOTES || self.0.contains_key(&key);
        *self.0.entry(if has_room { key } else { (None, why) }).or_default() += count;
    }
}

/// The policy file.
impl fmt::Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut entries, mut left_out) = (String::new(), self.left_out.clone());
        for (target, all) in &self.wanted {
            let mut tried = Vec::new();
            for (wanted, &count) in all {
                match wanted.try_on(target) {
                    Ok(()) => tried.push((wanted, count)),
                    Err(why) => {
                        left_out.add(Some(target.clone()), why, count.refused + count.approved)
                    }
                }
            }
            write_entries(&mut entries, target, &tried)?;
        }
        writeln!(f, "# Drafted by `standin suggest`, to go beside the policy that was in force.")?;
        writeln!(f, "# The sandbox chose these hosts and paths: keep only those that you trust.")?;
        write!(f, "allow:{}", if entries.is_empty() { " []" } else { &entries })?;
        for ((target, why), count) in &left_out.0 {
            let target = target.as_ref().map_or("others".to_owned(), Authority::to_string);
            write!(f, "\n# Left out: {} ({count} refused): {why}", Printable(&target))?;
        }
        Ok(())
    }
}

/// An entry for each set of methods, since one entry would allow each method on each path.
fn write_entries(
    yaml: &mut impl fmt::Write,
    target: &Authority,
    tried: &[(&Wanted, Tally)],
) -> fmt::Result {
    // A JSON string is a YAML string too, whatever it holds.
    let quoted = |text: &str| serde_json::Value::from(text);
    let host = quoted(&target.to_string());
    let mut by_methods = BTreeMap::<_, Vec<_>>::new();
    for (wanted, count) in tried {
        match wanted {
            Wanted::Host => write!(yaml, "\n  - {host} # {count}")?,
            Wanted::Tunnel => write!(yaml, "\n  - {{ host: {host}, tunnel: true }} # {count}")?,
            Wanted::Connection => write!(
                yaml,
                "\n  - {{ host: {host} }} # {count} at CONNECT; add `tunnel: true` unless it is HTTP"
            )?,
            Wanted::Request { methods, path } => {
                by_methods.entry(methods).or_default().push((path, count));
            }
        }
    }
    for (methods, paths) in by_methods {
        let methods = methods.join(", ");
        write!(yaml, "\n  - host: {host}\n    methods: [{methods}]\n    paths:")?;
        for (path, count) in paths {
            write!(yaml, "\n      - {} # {count}", quoted(path))?;
        }
    }
    Ok(())
}
