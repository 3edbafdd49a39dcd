//! A host is parsed once, here. Rules, DNS, TLS, the pool and the log all use the result, so no
//! two of them can disagree about which host a request is for.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

/// RFC 1035 2.3.4, as text without the trailing dot.
const MAX_NAME: usize = 253;

/// A lower-case DNS name without its trailing dot, or an IP address in its one canonical spelling.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Host {
    text: Arc<str>,
    ip: Option<IpAddr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    #[error("the host is empty, or has an empty label")]
    Empty,
    #[error("a host has at most {MAX_NAME} characters")]
    TooLong,
    #[error("a host has only letters, digits, `-`, `_` and dots")]
    Character,
    #[error("an IPv4 address is written as four decimal numbers, such as 192.0.2.7")]
    Numeric,
    #[error("an IPv6 address is written in brackets, such as [2001:db8::1]:443")]
    Ipv6,
    #[error("the port must be a number from 1 to 65535")]
    Port,
}

impl Host {
    /// Takes a name, an IPv4 address, or an IPv6 address in brackets.
    pub fn parse(text: &str) -> Result<Self, HostError> {
        if let Some(inner) = text.strip_prefix('[') {
            let ip = inner.strip_suffix(']').and_then(|ip| ip.parse::<Ipv6Addr>().ok());
            return ip.map(|ip| IpAddr::V6(ip).into()).ok_or(HostError::Ipv6);
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        if name.len() > MAX_NAME {
            return Err(HostError::TooLong);
        }
        name.split('.').try_for_each(check_label)?;
        if name.rsplit('.').next().is_some_and(is_number) {
            // Resolvers read `127.1` and `0x7f000001` as addresses, which no rule would recognise.
            let ip = name.parse::<Ipv4Addr>().map_err(|_| HostError::Numeric)?;
            return Ok(IpAddr::V4(ip).into());
        }
        Ok(Self { text: name.into(), ip: None })
    }

    /// The name or address, with no brackets.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.ip
    }

    /// Its address, where that is known without DNS (RFC 6761 6.3).
    pub fn known_ip(&self) -> Option<IpAddr> {
        let is_local = self.text.rsplit('.').next() == Some("localhost");
        self.ip.or(is_local.then_some(Ipv4Addr::LOCALHOST.into()))
    }
}

fn check_label(label: &str) -> Result<(), HostError> {
    if label.is_empty() {
        Err(HostError::Empty)
    } else if label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        Ok(())
    } else {
        Err(HostError::Character)
    }
}

fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => label.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

impl From<IpAddr> for Host {
    fn from(ip: IpAddr) -> Self {
        let ip = ip.to_canonical();
        Self { text: ip.to_string().into(), ip: Some(ip) }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ip {
            Some(IpAddr::V6(_)) => write!(f, "[{}]", self.text),
            _ => f.write_str(&self.text),
        }
    }
}

/// A host and a port.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Authority {
    pub host: Host,
    pub port: u16,
}

impl Authority {
    /// Parses `host:port`. The port may be left out only where there is a default.
    pub fn parse(text: &str, default_port: Option<u16>) -> Result<Self, HostError> {
        let (host, port) = split_port(text);
        let port = match port {
            Some(port) => parse_port(port)?,
            None => default_port.ok_or(HostError::Port)?,
        };
        Ok(Self { host: Host::parse(host)?, port })
    }

    /// Whether a Host header or URL authority names this. One with no port says nothing about it.
    pub fn is_named_by(&self, text: &str) -> Result<bool, HostError> {
        let (host, port) = split_port(text);
        let same_host = (self.host.ip.is_none() && host == self.host.as_str())
            || Host::parse(host)? == self.host;
        Ok(same_host && port.map(parse_port).transpose()?.is_none_or(|port| port == self.port))
    }

    /// The shortest `allow` entry that covers it.
    pub fn as_entry(&self) -> String {
        match self.port {
            80 | 443 => self.host.to_string(),
            _ => self.to_string(),
        }
    }
}

pub(super) fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if !port.contains(']') => (host, Some(port)),
        _ => (text, None),
    }
}

pub(super) fn parse_port(text: &str) -> Result<u16, HostError> {
    let digits_only = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|port| digits_only && *port != 0).ok_or(HostError::Port)
}

impl fmt::Display for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_host_are_folded() {
        for (text, expected) in [
            ("API.Example.COM.:443", "api.example.com:443"),
            ("under_score.example:1", "under_score.example:1"),
            ("192.0.2.7.:80", "192.0.2.7:80"),
            ("[2001:DB8:0::1]:443", "[2001:db8::1]:443"),
            ("[::ffff:192.0.2.7]:443", "192.0.2.7:443"),
        ] {
            assert_eq!(Authority::parse(text, None).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn hosts_that_could_be_read_two_ways_are_refused() {
        use HostError::*;
        for (text, expected) in [
            (":443", Empty),
            ("a..example:443", Empty),
            ("a.example..:443", Empty),
            ("a\0.example:443", Character),
            ("a%2eexample:443", Character),
            ("user@a.example:443", Character),
            ("bücher.example:443", Character),
            ("::1:443", Character),
            ("127.1:443", Numeric),
            ("0177.0.0.1:443", Numeric),
            ("0x7f000001:443", Numeric),
            ("2130706433:443", Numeric),
            ("[fe80::1%eth0]:443", Ipv6),
            ("[a.example]:443", Ipv6),
            ("a.example", Port),
            ("a.example:", Port),
            ("a.example:0", Port),
            ("a.example:+443", Port),
            ("a.example:65536", Port),
        ] {
            assert_eq!(Authority::parse(text, None), Err(expected), "{text}");
        }
        assert_eq!(Host::parse(&"a.".repeat(130)), Err(TooLong));
    }
}
