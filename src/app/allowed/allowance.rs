//! One thing that `standin allow` opens, as it is sent to a proxy and kept on disk.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    policy::{Effect, HOST_LOOPBACK, HostPattern, Methods, Passage, Ports, Rule, Scope},
    sandbox::Publication,
    terminal::Printable,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Allowance {
    Host { pattern: String, passage: Passage },
    Forward(u16),
    Publish { host: u16, sandbox: u16 },
}

/// An allowance, and whether it is for every project or for one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowed {
    pub allowance: Allowance,
    pub everywhere: bool,
}

impl Allowance {
    pub fn host(typed: &str, passage: Passage) -> Result<Self, String> {
        let host = pattern(typed)?;
        let names_port = host.to_string() != host.without_port();
        if !names_port && (passage == Passage::Tunnel || host.without_port() == HOST_LOOPBACK) {
            return Err(format!("{typed:?}: name its port, as in {host}:5432"));
        }
        Ok(Self::Host { pattern: host.to_string(), passage })
    }

    /// Whether the two are about one host or port, so that the later takes the other's place.
    pub fn has_subject_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Host { pattern: a, .. }, Self::Host { pattern: b, .. }) => a == b,
            (Self::Publish { host: a, .. }, Self::Publish { host: b, .. }) => a == b,
            _ => self == other,
        }
    }

    pub fn rule(&self) -> Result<Option<Rule>, String> {
        let (host, passage) = match self {
            Self::Host { pattern: typed, passage } => (pattern(typed)?, *passage),
            Self::Forward(port) => (pattern(&format!("{HOST_LOOPBACK}:{port}"))?, Passage::Tunnel),
            Self::Publish { .. } => return Ok(None),
        };
        let reads = || Methods::parse(["GET", "HEAD"]).expect("both are methods");
        let scope = Scope { methods: (passage == Passage::ReadOnly).then(reads), ..host.into() };
        Ok(Some(Rule { tunnel: passage == Passage::Tunnel, ..Rule::new(Effect::Allow, scope) }))
    }
}

fn pattern(typed: &str) -> Result<HostPattern, String> {
    HostPattern::parse(typed, &Ports::of(&[443, 80]))
        .map_err(|error| format!("{typed:?}: {}", Printable(&error.to_string())))
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host { pattern, passage } => {
                let how = match passage {
                    Passage::Http => "",
                    Passage::ReadOnly => " (read-only)",
                    Passage::Tunnel => " (tunnel)",
                };
                write!(f, "{}{how}", Printable(pattern))
            }
            Self::Forward(port) => write!(f, "--forward {port}"),
            &Self::Publish { host, sandbox } => {
                write!(f, "--publish {}", Publication { host, sandbox })
            }
        }
    }
}
