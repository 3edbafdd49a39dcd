//! Host patterns: which hosts and ports an entry is about.

use std::{fmt, net::IpAddr, ops::RangeInclusive};

use ipnet::IpNet;

use super::host::{self, Host, HostError};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct HostPattern {
    pub(super) hosts: Hosts,
    pub(super) ports: Ports,
    text: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Hosts {
    /// Labels from right to left, each of which may hold `*`. With `deep`, one or more further
    /// labels must follow; `deep` with no label at all is every host, addresses included.
    Names {
        labels: Vec<String>,
        deep: bool,
    },
    Addresses(IpNet),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Ports(Vec<RangeInclusive<u16>>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("this is a URL, not a host: write `{0}`")]
    Url(String),
    #[error("`*` alone is not a host: write `**` for every host")]
    LoneStar,
    #[error("`**` can only open a host, as in `**.example.com`")]
    InnerDeep,
    #[error("a host cannot start with a dot: write `**{0}` for its subdomains")]
    LeadingDot(String),
    #[error("write a range of addresses as a CIDR, such as 192.0.2.0/24")]
    Range,
    #[error("an entry is one host: give each its own")]
    Several,
    #[error("{}", CURLY_QUOTES.1)]
    CurlyQuotes,
    #[error(transparent)]
    Host(#[from] HostError),
}

/// With what to say of them. YAML takes them for text, so a `deny` in them would match nothing.
pub const CURLY_QUOTES: ([char; 8], &str) = (
    ['“', '”', '„', '‘', '’', '‚', '«', '»'],
    "it has curly quotes, which count as part of the name: type plain ones (\")",
);

impl HostPattern {
    /// Parses a pattern as a person types it. `default_ports` apply if it names no port.
    pub fn parse(typed: &str, default_ports: &Ports) -> Result<Self, PatternError> {
        let typed = typed.trim();
        if typed.contains([' ', ',']) {
            return Err(PatternError::Several);
        }
        if typed.contains(CURLY_QUOTES.0) {
            return Err(PatternError::CurlyQuotes);
        }
        if let Some(host) = host_of_url(typed) {
            return Err(PatternError::Url(host.to_owned()));
        }
        let is_address = typed.split('/').next().is_some_and(|ip| ip.parse::<IpAddr>().is_ok())
            && (!typed.contains('/') || typed.parse::<IpNet>().is_ok());
        let (hosts, ports) = if is_address { (typed, None) } else { host::split_port(typed) };
        let hosts = Hosts::parse(hosts)?;
        Ok(match ports {
            Some(ports) => {
                Self { text: format!("{hosts}:{ports}"), ports: Ports::parse(ports)?, hosts }
            }
            None => Self { text: hosts.to_string(), ports: default_ports.clone(), hosts },
        })
    }

    /// The host, if the pattern matches no other.
    pub fn single_host(&self) -> Option<Host> {
        Host::parse(&self.hosts.to_string()).ok()
    }

    pub fn is_wildcard(&self) -> bool {
        match &self.hosts {
            Hosts::Names { labels, deep } => *deep || labels.iter().any(|l| l.contains('*')),
            Hosts::Addresses(net) => net.prefix_len() < net.max_prefix_len(),
        }
    }

    pub fn ports(&self) -> &Ports {
        &self.ports
    }

    pub fn without_port(&self) -> String {
        self.hosts.to_string()
    }

    /// What both match, where the hosts of one lie within the other's, and so do the ports.
    pub fn intersection(&self, other: &Self) -> Option<Self> {
        let narrower = |covers: fn(&Self, &Self) -> bool| {
            covers(other, self).then_some(self).or(covers(self, other).then_some(other))
        };
        let hosts = narrower(Self::covers_hosts)?.hosts.clone();
        let by_ports = narrower(|a, b| a.ports.covers(&b.ports))?;
        let typed_port = by_ports.text.strip_prefix(&by_ports.without_port())?;
        Some(Self { text: format!("{hosts}{typed_port}"), hosts, ports: by_ports.ports.clone() })
    }

    pub fn matches(&self, target: &super::Authority) -> bool {
        self.ports.contains(target.port) && self.hosts.covers(&Hosts::of(&target.host))
    }

    /// Whether every host that `other` matches is matched by this too, ports aside.
    pub fn covers_hosts(&self, other: &Self) -> bool {
        self.hosts.covers(&other.hosts)
    }

    /// Whether the two can match the same host and port. It errs towards yes.
    pub fn overlaps(&self, other: &Self) -> bool {
        let hosts = match (&self.hosts, &other.hosts) {
            (
                Hosts::Names { labels: a, deep: deep_a },
                Hosts::Names { labels: b, deep: deep_b },
            ) => {
                let lengths_meet =
                    a.len() == b.len() || if a.len() < b.len() { *deep_a } else { *deep_b };
                let depths_meet = a.len() != b.len() || deep_a == deep_b;
                let labels_meet = |(a, b): (&String, &String)| {
                    (a.contains('*') && b.contains('*')) || star_match(a, b) || star_match(b, a)
                };
                lengths_meet && depths_meet && a.iter().zip(b).all(labels_meet)
            }
            (a, b) => a.covers(b) || b.covers(a),
        };
        hosts && self.ports.overlaps(&other.ports)
    }
}

/// The host and port of something that was pasted with a scheme or a path.
fn host_of_url(typed: &str) -> Option<&str> {
    let rest = typed.split_once("://").map(|(_, rest)| rest);
    let (start, _) = rest.unwrap_or(typed).split_once(['/', '?', '#']).unzip();
    let is_cidr = rest.is_none()
        && start.is_some_and(|ip| ip.trim_start_matches('[').parse::<IpAddr>().is_ok());
    start.or(rest).filter(|_| !is_cidr)?.rsplit('@').next()
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Hosts {
    fn parse(text: &str) -> Result<Self, PatternError> {
        let unbracketed = text.strip_prefix('[').and_then(|text| text.strip_suffix(']'));
        let address = unbracketed.unwrap_or(text);
        if let Ok(ip) = address.parse::<IpAddr>() {
            return Ok(Self::of(&ip.into()));
        }
        if address.contains('/') {
            let net = address.parse::<IpNet>().map_err(|_| PatternError::Range)?;
            return Ok(Self::Addresses(net.trunc()));
        }
        match text {
            "**" => return Ok(Self::Names { labels: Vec::new(), deep: true }),
            "*" => return Err(PatternError::LoneStar),
            _ if text.starts_with('.') => return Err(PatternError::LeadingDot(text.to_owned())),
            _ => {}
        }
        let (deep, name) = text.strip_prefix("**.").map_or((false, text), |name| (true, name));
        if name.contains("**") {
            return Err(PatternError::InnerDeep);
        }
        let name = name.strip_suffix('.').unwrap_or(name);
        let labels = name.split('.').map(to_ascii).collect::<Result<Vec<_>, _>>()?;
        let is_wild = deep || name.contains('*');
        if is_wild && name.bytes().all(|byte| b"0123456789.*".contains(&byte)) {
            return Err(PatternError::Range);
        }
        let sample = Host::parse(&labels.join(".").replace('*', "x"))?;
        if sample.ip().is_some() {
            return Ok(Self::of(&sample));
        }
        Ok(Self::Names { labels: labels.into_iter().rev().collect(), deep })
    }

    fn of(host: &Host) -> Self {
        match host.ip() {
            Some(ip) => Self::Addresses(ip.into()),
            None => Self::Names {
                labels: host.as_str().rsplit('.').map(str::to_owned).collect(),
                deep: false,
            },
        }
    }

    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Names { labels, deep: true }, _) if labels.is_empty() => true,
            (Self::Names { labels, deep }, Self::Names { labels: theirs, deep: they_go_deep }) => {
                let lengths_fit = match deep {
                    true => labels.len() < theirs.len() + usize::from(*they_go_deep),
                    false => labels.len() == theirs.len() && !they_go_deep,
                };
                lengths_fit && labels.iter().zip(theirs).all(|(a, b)| star_match(a, b))
            }
            (Self::Addresses(net), Self::Addresses(theirs)) => net.contains(theirs),
            _ => false,
        }
    }
}

/// Clients send an international name as punycode, so that is what a rule must hold.
fn to_ascii(label: &str) -> Result<String, HostError> {
    if label.is_ascii() {
        return Ok(label.to_ascii_lowercase());
    }
    match url::Host::parse(label) {
        Ok(url::Host::Domain(ascii)) if !ascii.contains(['.', '*']) => Ok(ascii),
        _ => Err(HostError::Character),
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Names { labels, deep } => {
                let all = deep.then_some("**").into_iter();
                let all: Vec<_> = all.chain(labels.iter().rev().map(String::as_str)).collect();
                f.write_str(&all.join("."))
            }
            Self::Addresses(net) if net.prefix_len() == net.max_prefix_len() => {
                Host::from(net.addr()).fmt(f)
            }
            Self::Addresses(net) => net.fmt(f),
        }
    }
}

impl Ports {
    pub fn any() -> Self {
        Self(vec![1..=u16::MAX])
    }

    pub fn of(ports: &[u16]) -> Self {
        Self(ports.iter().map(|&port| port..=port).collect())
    }

    fn parse(text: &str) -> Result<Self, HostError> {
        if text == "*" {
            return Ok(Self::any());
        }
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let range = host::parse_port(first)?..=host::parse_port(last)?;
        if range.is_empty() { Err(HostError::Port) } else { Ok(Self(vec![range])) }
    }

    pub fn contains(&self, port: u16) -> bool {
        self.0.iter().any(|range| range.contains(&port))
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|theirs| {
            self.0.iter().any(|ours| ours.start() <= theirs.start() && theirs.end() <= ours.end())
        })
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let starts_in = |a: &Self, b: &Self| a.0.iter().any(|range| b.contains(*range.start()));
        starts_in(self, other) || starts_in(other, self)
    }

    pub fn single(&self) -> Option<u16> {
        match self.0.as_slice() {
            [range] if range.start() == range.end() => Some(*range.start()),
            _ => None,
        }
    }
}

/// Whether `text` matches `pattern`, in which `*` is any run of characters.
pub(super) fn star_match(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    between
        .and_then(|text| {
            middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))
        })
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> HostPattern {
        HostPattern::parse(text, &Ports::of(&[443, 80])).unwrap()
    }

    #[test]
    fn patterns_read_as_people_type_them() {
        for (typed, expected) in [
            ("  API.Example.com. ", "api.example.com"),
            ("**.Bücher.example:8443", "**.xn--bcher-kva.example:8443"),
            ("2001:DB8::1", "[2001:db8::1]"),
            ("[2001:db8::1]:443", "[2001:db8::1]:443"),
            ("2001:db8::/32", "2001:db8::/32"),
            ("[2001:db8::/32]:22", "2001:db8::/32:22"),
            ("192.0.2.9/24:*", "192.0.2.0/24:*"),
        ] {
            assert_eq!(pattern(typed).to_string(), expected);
            assert_eq!(pattern(expected), pattern(typed));
        }
    }

    #[test]
    fn mistakes_are_named_with_their_fix() {
        use PatternError::*;
        for (typed, expected) in [
            ("https://api.example.com/v1?x=1", Url("api.example.com".into())),
            ("http://me:pw@api.example.com:8080", Url("api.example.com:8080".into())),
            ("api.example.com/v1", Url("api.example.com".into())),
            ("*", LoneStar),
            ("“a.example”", CurlyQuotes),
            ("a.**.example", InnerDeep),
            (".example.com", LeadingDot(".example.com".into())),
            ("10.*.*.*", Range),
            ("10.0.0.0/33", Range),
            ("a.example, b.example", Several),
            ("a.example:90-80", Host(HostError::Port)),
            ("", Host(HostError::Empty)),
        ] {
            assert_eq!(HostPattern::parse(typed, &Ports::any()), Err(expected), "{typed}");
        }
    }

    #[test]
    fn overlap_and_cover_follow_labels() {
        for (a, b, overlaps, covers) in [
            ("**.a.example", "*.a.example", true, true),
            ("*.a.example", "**.a.example", true, false),
            ("**.a.example", "a.example", false, false),
            ("**.example", "**.a.example", true, true),
            ("x.*.example", "*.y.example", true, false),
            ("**", "192.0.2.0/24", true, true),
            ("a.example", "a.example:8443", false, true),
            ("a.example", "b.example", false, false),
        ] {
            assert_eq!(pattern(a).overlaps(&pattern(b)), overlaps, "{a} overlaps {b}");
            assert_eq!(pattern(a).covers_hosts(&pattern(b)), covers, "{a} covers {b}");
        }
    }
}
