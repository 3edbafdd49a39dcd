//! The one place where a stop becomes a reply.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, header};
use hyper::ext::ReasonPhrase;
use serde_json::json;

use crate::{
    inspect::Findings,
    policy::Reason,
    report::AuditEntry,
    stop::{Failure, REASON_HEADER, Stop},
};

/// Of the reason in a status line or a header.
const MAX_LINE: usize = 300;

/// Some clients show nothing of the usual refusal, so they get it in a form of their own.
pub enum Dialect {
    Usual,
    /// Reads a JSON body only if it is labelled so.
    GitHubCli,
    S3,
    /// As an inspector worded it.
    Protocol(Box<Response<Bytes>>),
}

impl Dialect {
    pub fn of(stop: &Stop, request: &HeaderMap, findings: &Findings) -> Self {
        let text = |name| request.get(name).and_then(|value| value.to_str().ok()).unwrap_or("");
        let agent = text(header::USER_AGENT);
        let is_aws_sdk = ["aws-", "Boto", "MinIO"].iter().any(|start| agent.starts_with(start));
        match findings.iter().find_map(|found| found.refusal(stop)) {
            Some(reply) => Self::Protocol(reply.into()),
            None if is_aws_sdk && text(header::AUTHORIZATION).contains("/s3/aws4_request") => {
                Self::S3
            }
            None if agent.starts_with("GitHub CLI") => Self::GitHubCli,
            None => Self::Usual,
        }
    }
}

/// Records the stop, and gives its reply.
///
/// Clients each show a different part of an error, so the reason is in all of them: the status
/// line, npm's notice, and twice in a JSON body that is labelled as text, or git would drop it.
pub fn respond(stop: &Stop, dialect: Dialect, entry: &mut AuditEntry) -> Response<Bytes> {
    stop.record(entry);
    let (code, status, why) = (stop.code(), stop.status(), stop.for_agent());
    let command = if let Stop::Refused(refusal) = stop { entry.command_for(refusal) } else { None };
    let message = match command {
        Some(command) => format!("{why}. Ask the user to run `{command}` outside the sandbox"),
        None => why.clone(),
    };
    let kind = if matches!(stop, Stop::Refused(_)) { "permission_error" } else { "api_error" };
    let error = json!({ "type": kind, "code": code, "message": message });
    let usual = json!({ "type": "error", "error": error, "message": message });
    let (content_type, body) = match dialect {
        Dialect::Usual => ("text/plain; charset=utf-8", usual.to_string()),
        Dialect::GitHubCli => ("application/json", usual.to_string()),
        Dialect::S3 => {
            let text = message.replace('&', "&amp;").replace('<', "&lt;");
            (
                "application/xml",
                format!("<Error><Code>{code}</Code><Message>{text}</Message></Error>"),
            )
        }
        Dialect::Protocol(reply) => {
            entry.status = Some(reply.status());
            return *reply;
        }
    };
    let mut reply = Response::new(Bytes::from(body + "\n"));
    (*reply.status_mut(), entry.status) = (status, Some(status));
    // A command that lost some of its letters would be another command.
    let line = if message.len() <= MAX_LINE && message.is_ascii() { message } else { why };
    let one_line: String = line.chars().filter(|c| matches!(c, ' '..='~')).take(MAX_LINE).collect();
    if let Ok(phrase) = ReasonPhrase::try_from(one_line.clone()) {
        reply.extensions_mut().insert(phrase);
    }
    let headers = reply.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(REASON_HEADER, HeaderValue::from_static(code));
    headers.extend(
        HeaderValue::try_from(one_line)
            .map(|notice| (header::HeaderName::from_static("npm-notice"), notice)),
    );
    match stop {
        Stop::Refused(refusal)
            if let Reason::RateLimited { retry_after_seconds } = refusal.reason =>
        {
            headers.insert(header::RETRY_AFTER, retry_after_seconds.into());
        }
        Stop::Failed(Failure::ClientTokenRequired, _) => {
            headers.insert(
                header::PROXY_AUTHENTICATE,
                HeaderValue::from_static("Basic realm=\"standin\""),
            );
        }
        // A fault of the network may pass, so SDKs are left to retry it.
        Stop::Failed(failure, _)
            if status.is_server_error()
                && !matches!(failure, Failure::Tls | Failure::NoCommonProtocol) => {}
        _ => drop(headers.insert("x-should-retry", HeaderValue::from_static("false"))),
    }
    reply
}
