//! A refusal is a decision, not a failure: it has a stable code, a sentence for the agent, and a
//! fix for the person.

use std::sync::Arc;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    HostNotAllowed,
    RequestNotAllowed,
    DeniedByRule,
    PrivateAddress,
    AuthorityMismatch,
    AmbiguousRequest,
    MisplacedPlaceholder,
    ForeignCredential,
    SecretUnavailable,
    ReadOnly,
    ToolNotAllowed,
    NotApproved,
    RateLimited { retry_after_seconds: u64 },
    Expired,
}

impl Reason {
    pub fn code(self) -> &'static str {
        match self {
            Self::HostNotAllowed => "host_not_allowed",
            Self::RequestNotAllowed => "request_not_allowed",
            Self::DeniedByRule => "denied_by_rule",
            Self::PrivateAddress => "private_address",
            Self::AuthorityMismatch => "authority_mismatch",
            Self::AmbiguousRequest => "ambiguous_request",
            Self::MisplacedPlaceholder => "misplaced_placeholder",
            Self::ForeignCredential => "foreign_credential",
            Self::SecretUnavailable => "secret_unavailable",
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
    /// The flag or line that would allow it. Only the log has this.
    pub fix: Option<String>,
}

impl Refusal {
    pub fn by(self, rule: &Arc<str>) -> Self {
        Self { rule: Some(rule.clone()), ..self }
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}
