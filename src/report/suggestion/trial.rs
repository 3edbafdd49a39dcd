//! One entry of a drafted policy, and the proof that it allows what was refused and no pattern.

use http::{HeaderMap, Method};

use super::Breadth;
use crate::{
    policy::{
        Action, Authority, Effect, HOST_LOOPBACK, HostPattern, Methods, PathPattern, Policy,
        PolicySpec, Ports, Request, RequestPath, Rule, Scope, Verdict,
    },
    report::{Line, entry::MAX_TEXT},
};

pub const PRIVATE: &str = "it is a private address";
const UNWRITABLE: &str = "no entry can name just that method and path; try --hosts";

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wanted {
    Host,
    /// A CONNECT, inside which nothing was seen.
    Connection,
    /// A connection that was dialled directly, and so is hardly HTTP.
    Tunnel,
    Request {
        methods: Vec<String>,
        path: String,
    },
}

impl Wanted {
    pub fn of(line: &Line<'_>, breadth: Breadth, is_websocket: bool) -> Self {
        match line.method.as_deref().zip(line.path.as_deref()) {
            None => Self::Connection,
            Some(_) if breadth == Breadth::Hosts => Self::Host,
            Some((method, path)) => {
                let methods = std::iter::once(method).chain(is_websocket.then_some("POST"));
                let path = RequestPath::new(path).as_str().to_owned();
                Self::Request { methods: methods.map(str::to_owned).collect(), path }
            }
        }
    }

    /// The error says why it must not be proposed.
    pub fn try_on(&self, target: &Authority) -> Result<(), &'static str> {
        let name = target.host.as_str();
        if name == HOST_LOOPBACK || name.rsplit('.').next() == Some("localhost") {
            return Err(PRIVATE);
        }
        let (scope, method, path) = self.scope(target).ok_or(UNWRITABLE)?;
        let rules = vec![Rule::new(Effect::Allow, scope)];
        let policy = Policy::new(PolicySpec { rules, ..PolicySpec::default() });
        let (method, headers) = (&method, &HeaderMap::new());
        let request = Request { tls: true, method, path, query: None, headers, websocket: false };
        let Verdict::Allow(permit) = policy.decide(target, Action::Request(request)) else {
            return Err(UNWRITABLE);
        };
        target.host.ip().map_or(Ok(()), |ip| permit.vet(ip).map(drop).map_err(|_| PRIVATE))
    }

    /// What the entry covers, and a request that it must allow.
    fn scope(&self, target: &Authority) -> Option<(Scope, Method, &str)> {
        let host = HostPattern::parse(&target.to_string(), &Ports::any()).ok()?;
        let Self::Request { methods, path } = self else {
            return Some((host.into(), Method::GET, "/"));
        };
        // A client can send the method WRITE and the path `/**`, which an entry reads as many.
        let is_pattern = path.contains('*') || methods.iter().any(|method| method == "WRITE");
        let may_be_cut_short = path.len() + char::MAX.len_utf8() > MAX_TEXT;
        let pattern = PathPattern::parse(path).ok().filter(|pattern| pattern.as_str() == path);
        let paths = Some(vec![pattern.filter(|_| !is_pattern && !may_be_cut_short)?]);
        let method = methods.first()?.parse().ok()?;
        let methods = Some(Methods::parse(methods.iter().map(String::as_str)).ok()?);
        Some((Scope { host, methods, paths }, method, path))
    }
}
