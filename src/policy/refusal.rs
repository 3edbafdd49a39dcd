//! A refusal is a decision, not a failure: it has a stable code, a sentence for the agent, and a
//! fix for the person.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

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
    /// A grant that trades a token for another key. Codex tries one after each sign-in, and does without.
    KeyMinting,
    SecretUnavailable,
    /// A sign-in is wanted. Its 401 has the client offer one.
    SignedOut,
    ReadOnly,
    ToolNotAllowed,
    OperationNotAllowed,
    RefNotAllowed,
    ModelNotAllowed,
    ProviderToolNotAllowed,
    BudgetExceeded,
    /// Model calls that must be judged are sent back to HTTP.
    WebSocketUnread,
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
            Self::ForeignCredential | Self::KeyMinting => "foreign_credential",
            Self::SecretUnavailable | Self::SignedOut => "secret_unavailable",
            Self::ReadOnly => "read_only",
            Self::ToolNotAllowed | Self::ProviderToolNotAllowed => "tool_not_allowed",
            Self::ModelNotAllowed => "model_not_allowed",
            Self::BudgetExceeded => "budget_exceeded",
            Self::WebSocketUnread => "http_required",
            Self::OperationNotAllowed => "operation_not_allowed",
            Self::RefNotAllowed => "ref_not_allowed",
            Self::NotApproved => "not_approved",
            Self::RateLimited { .. } => "rate_limited",
            Self::Expired => "expired",
        }
    }

    /// Whether clients meet it as a matter of course, so that only the audit log should have it.
    pub fn is_routine(self) -> bool {
        matches!(self, Self::Background | Self::KeyMinting | Self::WebSocketUnread)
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
    /// The sandbox reads only its [`Fix::command`].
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

/// What `standin allow` lets through to a host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Passage {
    Http,
    ReadOnly,
    Tunnel,
}

impl Fix {
    /// The one host that `standin allow` would have to open, and how far.
    pub fn opening(&self) -> Option<(String, Passage)> {
        match self {
            Self::AllowHost(target, _) => Some((entry(target), Passage::Http)),
            Self::AllowRequest { target, methods, .. } => {
                let reads = methods.iter().all(|method| method == "GET" || method == "HEAD");
                Some((entry(target), if reads { Passage::ReadOnly } else { Passage::Http }))
            }
            Self::AllowTunnel(target) => Some((target.to_string(), Passage::Tunnel)),
            Self::Advice(_) => None,
        }
    }

    /// For a person to paste. Of all that the sandbox chose, it holds only the parsed host and
    /// port, and there is none for a host that would pass for an option, such as `--everywhere`.
    pub fn command(&self) -> Option<String> {
        let (entry, passage) = self.opening().filter(|(entry, _)| !entry.starts_with('-'))?;
        let option = match passage {
            Passage::Http => "",
            Passage::ReadOnly => " --read-only",
            Passage::Tunnel => " --tunnel",
        };
        Some(format!("standin allow {}{option}", shlex::try_quote(&entry).ok()?))
    }
}

/// The host's own loopback is reached only by an entry that names the port.
fn entry(target: &Authority) -> String {
    let is_loopback = target.host.as_str() == super::HOST_LOOPBACK;
    if is_loopback { target.to_string() } else { target.as_entry() }
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllowHost(target, beside) => {
                write!(
                    f,
                    "--allow {}{beside}",
                    shlex::try_quote(&entry(target)).unwrap_or_default()
                )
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_holds_no_option_wildcard_or_shell_syntax_of_the_sandboxs() {
        let at = |target| Authority::parse(target, None).unwrap();
        let request = |method: &str| Fix::AllowRequest {
            target: at("a.example:443"),
            methods: vec![method.into()],
            path: "/**;$(id)".into(),
        };
        for (fix, arguments) in [
            (Fix::AllowHost(at("A.example:443"), " -p auto"), Some("a.example")),
            (Fix::AllowHost(at("[2001:db8::1]:81"), ""), Some("'[2001:db8::1]:81'")),
            (Fix::AllowHost(at("host.standin.internal:80"), ""), Some("host.standin.internal:80")),
            (Fix::AllowHost(at("--everywhere:443"), ""), None),
            (Fix::AllowTunnel(at("db.example:5432")), Some("db.example:5432 --tunnel")),
            (request("GET"), Some("a.example --read-only")),
            (request("`id`*"), Some("a.example")),
            (Fix::Advice("export KEY".into()), None),
        ] {
            assert_eq!(fix.command(), arguments.map(|words| format!("standin allow {words}")));
        }
    }
}
