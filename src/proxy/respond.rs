//! Two kinds of client show nothing of the usual refusal, so they get it in a form of their own.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, header};

use crate::stop::Stop;

pub enum Dialect {
    /// Reads a JSON body only if it is labelled so.
    GitHubCli,
    S3,
}

impl Dialect {
    pub fn of(request: &HeaderMap) -> Option<Self> {
        let text = |name| request.get(name).and_then(|value| value.to_str().ok()).unwrap_or("");
        let agent = text(header::USER_AGENT);
        let is_aws_sdk = ["aws-", "Boto", "MinIO"].iter().any(|start| agent.starts_with(start));
        if is_aws_sdk && text(header::AUTHORIZATION).contains("/s3/aws4_request") {
            Some(Self::S3)
        } else {
            agent.starts_with("GitHub CLI").then_some(Self::GitHubCli)
        }
    }

    pub fn translate(self, stop: &Stop, reply: &mut Response<Bytes>) {
        let content_type = match self {
            Self::GitHubCli => "application/json",
            Self::S3 => {
                let (code, message) =
                    (stop.code(), stop.for_agent().replace('&', "&amp;").replace('<', "&lt;"));
                *reply.body_mut() =
                    format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>\n")
                        .into();
                "application/xml"
            }
        };
        reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    }
}
