//! A refusal is a decision, not a failure: it has a stable code, a sentence for the agent, and a
//! fix for the person.

use std::{fmt, sync::Arc};

use super::Authority;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    HostNotAllowed,
    /// An agent's own update or telemetry call, which the person has no need to hear of.
    Background,
    RequestNotAllowed,
    DeniedByRule,
    PrivateAddress,
    AuthorityMismatch,
    AmbiguousRequest,
    MisplacedPlaceholder,
    ForeignCredential,
    SecretUnavailable,
    /// A sign-in is wanted. Its 401 has the client offer one.
    SignedOut,
    ReadOnly,
    ToolNotAllowed,
    NotApproved,
    RateLimited {
        retry_after_seconds: u64,
    },
    Expired,
}

impl Reason {
    pub fn code(self) -> &'static str {
        match self {
            Self::HostNotAllowed => "host_not_allowed",
            Self::Background => "background_request",
            Self::RequestNotAllowed => "request_not_allowed",
            Self::DeniedByRule => "denied_by_rule",
            Self::PrivateAddress => "private_address",
            Self::AuthorityMismatch => "authority_mismatch",
            Self::AmbiguousRequest => "ambiguous_request",
            Self::MisplacedPlaceholder => "misplaced_placeholder",
            Self::ForeignCredential => "foreign_credential",
            Self::SecretUnavailable | Self::SignedOut => "secret_unavailable",
            Self::ReadOnly => "read_only",
            Self::ToolNotAllowed => "tool_not_allowed",
            Self::NotApproved => "not_approved",
            Self::RateLimited { .. } => "rate_limited",
            Self::Expired => "expired",
        }
    }

    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { reason: self, message: message.into(), rule: None, fix: None }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    /// Why. The sandbox reads this.
    pub message: String,
    /// The entry that decided, if one did.
    pub rule: Option<Arc<str>>,
    /// Only the log has this.
    pub fix: Option<Box<Fix>>,
}

/// What would allow a request. The log, `explain` and `suggest` all render this one value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fix {
    /// With the options that must stand beside the flag.
    AllowHost(Authority, &'static str),
    AllowRequest {
        target: Authority,
        methods: Vec<String>,
        path: String,
    },
    /// For a connection that may not be HTTP.
    AllowTunnel(Authority),
    /// Something that no `allow` entry does.
    Advice(String),
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllowHost(target, beside) => {
                let is_loopback = target.host.as_str() == super::HOST_LOOPBACK;
                let entry = if is_loopback { target.to_string() } else { target.as_entry() };
                write!(f, "--allow {}{beside}", shlex::try_quote(&entry).unwrap_or_default())
            }
            Self::AllowRequest { target, methods, path } => {
                let (host, methods) = (target.as_entry(), methods.join(", "));
                f.write_str("add under allow: ")?;
                // The sandbox must not get a wildcard into what a person will paste.
                if path.contains('*') || methods.contains('*') || methods == "WRITE" {
                    return f.write_str("an entry of your own, since a policy would read this request as a wildcard");
                }
                write!(f, "{{ host: {host:?}, methods: [{methods}], paths: [{path:?}] }}")
            }
            Self::AllowTunnel(target) => {
                write!(f, "add under allow: {{ host: {:?}, tunnel: true }}", target.to_string())
            }
            Self::Advice(text) => f.write_str(text),
        }
    }
}

impl Refusal {
    pub fn by(self, rule: &Arc<str>) -> Self {
        Self { rule: Some(rule.clone()), ..self }
    }

    pub fn fix(self, advice: impl Into<String>) -> Self {
        self.mended_by(Fix::Advice(advice.into()))
    }

    pub fn mended_by(self, fix: Fix) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}
