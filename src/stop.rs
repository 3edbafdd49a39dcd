//! Why a request went no further.

use std::{fmt::Display, ops::Deref};

use http::StatusCode;

use crate::{
    policy::{Reason, Refusal},
    report::AuditEntry,
};

/// On every reply that standin makes itself, and on none from an origin.
pub const REASON_HEADER: &str = "x-standin-reason";

#[derive(Debug, Clone)]
pub enum Stop {
    Refused(Box<Refusal>),
    Failed(Failure, Cause),
}

/// What went wrong, in words.
#[derive(Debug, Clone)]
pub struct Cause {
    message: Box<str>,
    /// Where more is known than the failure's own fix says.
    fix: Option<&'static str>,
}

impl Deref for Cause {
    type Target = str;

    fn deref(&self) -> &str {
        &self.message
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    BadRequest,
    TargetTooLong,
    HeadTooLarge,
    ClientNotAllowed,
    ClientTokenRequired,
    ClientUnverified,
    ClientTls,
    TooManyConnections,
    TenantAtLimit,
    CountersUnavailable,
    AuditUnavailable,
    Dns,
    Connect,
    ConnectTimeout,
    UpstreamProxy,
    Tls,
    NoCommonProtocol,
    Upstream,
    UnscannableReply,
}

impl Failure {
    pub fn because(self, cause: impl Display) -> Stop {
        Stop::Failed(self, Cause { message: cause.to_string().into(), fix: None })
    }

    /// Its code and status, and what the person can do about it.
    fn describe(self) -> (&'static str, u16, Option<&'static str>) {
        match self {
            Self::BadRequest => {
                ("bad_request", 400, Some("correct what the client sends: no rule can allow this"))
            }
            Self::TargetTooLong => {
                ("bad_request", 414, Some("keep the URL under 64 KiB, or send its data as a body"))
            }
            Self::HeadTooLarge => {
                ("bad_request", 431, Some("send at most 100 headers, and 128 KiB of them"))
            }
            Self::ClientNotAllowed => {
                ("client_not_allowed", 403, Some("add the client's address to --allow-from"))
            }
            Self::ClientTokenRequired => (
                "client_token_required",
                407,
                Some("use the proxy URL from the share folder's env"),
            ),
            Self::ClientUnverified => (
                "client_unverified",
                503,
                Some("see what the gateway's log says of the API server"),
            ),
            Self::ClientTls => (
                "client_tls_failed",
                400,
                Some(
                    "have the client trust the share folder's bundle.pem, or mark the host `tunnel: true` if it pins certificates or is not HTTP",
                ),
            ),
            Self::TooManyConnections => ("too_many_connections", 503, None),
            Self::TenantAtLimit => {
                ("tenant_at_limit", 503, Some("raise the gateway's --tenant-memory"))
            }
            Self::CountersUnavailable => {
                ("counters_unavailable", 503, Some("see what the gateway's log says of --counters"))
            }
            Self::AuditUnavailable => {
                ("audit_unavailable", 503, Some("free disk space, or read the pipe"))
            }
            Self::Dns => ("dns_failed", 502, None),
            Self::Connect => ("connect_failed", 502, None),
            Self::ConnectTimeout => ("connect_timeout", 504, None),
            Self::UpstreamProxy => ("upstream_proxy_failed", 502, Some("check --upstream-proxy")),
            Self::Tls => (
                "tls_failed",
                502,
                Some("if a private CA signs that host, pass --upstream-ca FILE"),
            ),
            Self::NoCommonProtocol => (
                "tls_failed",
                502,
                Some("if that host does not speak HTTP, mark it `tunnel: true`"),
            ),
            Self::Upstream => ("upstream_failed", 502, None),
            Self::UnscannableReply => ("unscannable_reply", 502, None),
        }
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(Box::new(refusal))
    }
}

impl Stop {
    /// Gives a failure this fix in place of its usual one.
    pub fn mended_by(mut self, fix: &'static str) -> Self {
        if let Self::Failed(_, cause) = &mut self {
            cause.fix = Some(fix);
        }
        self
    }

    pub fn message(&self) -> &str {
        match self {
            Self::Refused(refusal) => &refusal.message,
            Self::Failed(_, message) => message,
        }
    }

    pub fn for_agent(&self) -> String {
        format!("standin: {} ({})", self.message(), self.code())
    }

    pub fn code(&self) -> &'static str {
        match self {
            Self::Refused(refusal) => refusal.reason.code(),
            Self::Failed(failure, _) => failure.describe().0,
        }
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::Refused(refusal) => match refusal.reason {
                Reason::RateLimited { .. } => StatusCode::TOO_MANY_REQUESTS,
                // So that the client offers to sign in again.
                Reason::SignedOut => StatusCode::UNAUTHORIZED,
                // Agents retry a model call's 403, and drop the message of its 429.
                Reason::ModelNotAllowed
                | Reason::ProviderToolNotAllowed
                | Reason::BudgetExceeded => StatusCode::BAD_REQUEST,
                Reason::WebSocketUnread => StatusCode::UPGRADE_REQUIRED,
                _ => StatusCode::FORBIDDEN,
            },
            Self::Failed(failure, _) => {
                StatusCode::from_u16(failure.describe().1).unwrap_or(StatusCode::BAD_GATEWAY)
            }
        }
    }

    pub fn record(&self, entry: &mut AuditEntry) {
        match self {
            Self::Refused(refusal) => entry.refused(refusal),
            Self::Failed(failure, cause) => {
                let (code, status, fix) = failure.describe();
                if matches!(status, 502 | 504) {
                    entry.upstream_failed(code);
                }
                entry.failed(code, cause, cause.fix.or(fix).map(str::to_owned));
            }
        }
    }
}
