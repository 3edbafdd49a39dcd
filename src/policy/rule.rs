//! One entry of `allow`, `ask` or `deny`.

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use super::{Effect, HostPattern, Llm, NameRules, PathPattern};

#[derive(Debug, Clone)]
pub struct Rule {
    pub effect: Effect,
    pub scope: Scope,
    /// Its name in logs and metrics.
    pub name: Arc<str>,
    /// CONNECT passes unopened, unless something else needs to see inside.
    pub tunnel: bool,
    /// It changes nothing upstream, whatever its method.
    pub safe: bool,
    pub rate: Option<Rate>,
    /// For each protocol that is to be inspected.
    pub name_rules: Vec<Arc<NameRules>>,
    pub llm: Option<Llm>,
}

impl Rule {
    pub fn new(effect: Effect, scope: Scope) -> Self {
        let name = scope.host.to_string().into();
        Self {
            effect,
            scope,
            name,
            tunnel: false,
            safe: false,
            rate: None,
            name_rules: Vec::new(),
            llm: None,
        }
    }

    /// Whether it binds the requests that it matches, whichever entry allows them.
    pub fn is_limit(&self) -> bool {
        self.rate.is_some() || self.is_inspected()
    }

    pub(super) fn is_inspected(&self) -> bool {
        !self.name_rules.is_empty() || self.llm.is_some()
    }

    /// Whether it is there for more than its effect.
    pub fn has_other_purpose(&self) -> bool {
        self.safe || self.is_limit()
    }

    /// Whether matching it can make a request fare worse than not matching it.
    pub(super) fn restricts(&self) -> bool {
        self.effect != Effect::Allow
            || self.rate.is_some()
            || !self.name_rules.is_empty()
            || self.llm.is_some_and(Llm::restricts)
    }
}

/// The requests that an entry is about.
#[derive(Debug, Clone, PartialEq)]
pub struct Scope {
    pub host: HostPattern,
    /// `None` is every method.
    pub methods: Option<Methods>,
    /// `None` is every path.
    pub paths: Option<Vec<PathPattern>>,
}

impl Scope {
    /// Whether it depends on more than the host and port.
    pub fn is_bounded(&self) -> bool {
        self.methods.is_some() || self.paths.is_some()
    }

    /// Whether it is about every request that `other` is about. It errs towards no.
    pub fn covers(&self, other: &Self) -> bool {
        fn covers<T>(ours: &Option<T>, theirs: &Option<T>, test: fn(&T, &T) -> bool) -> bool {
            ours.as_ref()
                .is_none_or(|ours| theirs.as_ref().is_some_and(|theirs| test(ours, theirs)))
        }
        self.host.covers_hosts(&other.host)
            && self.host.ports().covers(other.host.ports())
            && covers(&self.methods, &other.methods, Methods::covers)
            && covers(&self.paths, &other.paths, |ours, theirs| {
                theirs.iter().all(|path| ours.iter().any(|wider| wider.covers(path)))
            })
    }

    pub(super) fn has_method(&self, method: &str) -> bool {
        self.methods.as_ref().is_none_or(|methods| methods.contains(method))
    }

    /// For a message: with its first few paths.
    pub fn brief(&self) -> String {
        const MOST: usize = 8;
        let Some(paths) = self.paths.as_ref().filter(|paths| paths.len() > MOST) else {
            return self.to_string();
        };
        let (host, methods) = (self.host.clone(), self.methods.clone());
        format!("{} …", Self { host, methods, paths: Some(paths[..MOST].to_vec()) })
    }
}

impl From<HostPattern> for Scope {
    fn from(host: HostPattern) -> Self {
        Self { host, methods: None, paths: None }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.host.fmt(f)?;
        if let Some(Methods(methods)) = &self.methods {
            write!(f, " {}", methods.join(","))?;
        }
        self.paths.iter().flatten().try_for_each(|path| write!(f, " {}", path.as_str()))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Methods(Vec<&'static str>);

#[derive(Debug, thiserror::Error)]
#[error(
    "`{0}` is not an HTTP method: write GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS, or WRITE for all that change something"
)]
pub struct UnknownMethod(String);

impl Methods {
    /// A closed list, because a misspelt method in a `deny` would refuse nothing.
    const KNOWN: [&str; 20] = [
        "GET",
        "HEAD",
        "POST",
        "PUT",
        "PATCH",
        "DELETE",
        "OPTIONS",
        "TRACE",
        "CONNECT",
        "QUERY",
        "PROPFIND",
        "PROPPATCH",
        "MKCOL",
        "COPY",
        "MOVE",
        "LOCK",
        "UNLOCK",
        "REPORT",
        "PURGE",
        "WRITE",
    ];

    pub fn parse<'a>(typed: impl IntoIterator<Item = &'a str>) -> Result<Self, UnknownMethod> {
        let known = |typed: &str| {
            let found = Self::KNOWN.iter().find(|name| name.eq_ignore_ascii_case(typed.trim()));
            found.copied().ok_or_else(|| UnknownMethod(typed.to_owned()))
        };
        typed.into_iter().map(known).collect::<Result<_, _>>().map(Self)
    }

    pub fn contains(&self, method: &str) -> bool {
        self.0.iter().any(|&name| name == method || (name == "WRITE" && !only_reads(method)))
    }

    pub fn are_never_forwarded(&self) -> bool {
        self.0.iter().all(|method| matches!(*method, "TRACE" | "CONNECT"))
    }

    fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|method| self.contains(method))
    }
}

pub(super) fn only_reads(method: &str) -> bool {
    matches!(method, "GET" | "HEAD" | "OPTIONS")
}

/// At most `count` requests in any `period`, which may all come at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    pub count: u32,
    pub period: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("write a rate as a count above 0 and a unit (s, min, h or day), such as `60/min`")]
pub struct BadRate;

impl FromStr for Rate {
    type Err = BadRate;

    fn from_str(typed: &str) -> Result<Self, BadRate> {
        let (count, unit) = typed.split_once('/').ok_or(BadRate)?;
        let seconds = match unit.trim().to_ascii_lowercase().as_str() {
            "s" | "sec" | "second" => 1,
            "m" | "min" | "minute" => 60,
            "h" | "hr" | "hour" => 3600,
            "d" | "day" => 86_400,
            _ => return Err(BadRate),
        };
        let count = count.trim().parse().ok().filter(|count| *count > 0).ok_or(BadRate)?;
        Ok(Self { count, period: Duration::from_secs(seconds) })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} per {}", self.count, humantime::format_duration(self.period))
    }
}
