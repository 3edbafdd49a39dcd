//! Which content coding a reply has, and which a request may ask for.

use std::io;

use http::{HeaderMap, HeaderValue, StatusCode, header, response::Parts};

use crate::http::header::list;

static GRPC_ENCODING: header::HeaderName = header::HeaderName::from_static("grpc-encoding");
/// Labels that stored objects carry, and that no client decompresses.
const NOT_CODINGS: [&str; 6] = ["", "identity", "none", "binary", "utf-8", "aws-chunked"];

#[derive(Debug, thiserror::Error)]
pub enum Unscannable {
    #[error("its Content-Encoding is not one of gzip, deflate, br and zstd")]
    Coding,
    #[error("its gRPC messages are compressed: turn compression off in the client")]
    Grpc,
    #[error("its compressed body cannot be read: {0}")]
    Body(#[from] io::Error),
}

#[derive(Debug, Clone, Copy)]
pub enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

/// Has a request offer only the codings whose replies can be scanned.
pub fn ask_for_scannable(headers: &mut HeaderMap) {
    let is_scannable = |offer: &&str| {
        let name = offer.split(';').next().unwrap_or_default().trim();
        Coding::named(name).is_some() || name.eq_ignore_ascii_case("identity")
    };
    let offers = || list(headers, header::ACCEPT_ENCODING);
    if !offers().all(|offer| is_scannable(&offer)) {
        let kept = offers().filter(is_scannable).collect::<Vec<_>>().join(", ");
        let kept = HeaderValue::try_from(kept).ok().filter(|kept| !kept.is_empty());
        headers
            .insert(header::ACCEPT_ENCODING, kept.unwrap_or(HeaderValue::from_static("identity")));
    }
    // gRPC compresses each message apart, unless the client offers nothing.
    if headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
    {
        headers.insert("grpc-accept-encoding", HeaderValue::from_static("identity"));
    }
}

impl Coding {
    pub(super) fn named(name: &str) -> Option<Self> {
        let known = [
            ("gzip", Self::Gzip),
            ("x-gzip", Self::Gzip),
            ("deflate", Self::Deflate),
            ("br", Self::Brotli),
            ("zstd", Self::Zstd),
        ];
        known
            .into_iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, coding)| coding)
    }

    pub(super) fn of(head: &Parts) -> Result<Option<Self>, Unscannable> {
        let is_coding =
            |name: &&str| !NOT_CODINGS.iter().any(|label| label.eq_ignore_ascii_case(name));
        if list(&head.headers, &GRPC_ENCODING).any(|name| is_coding(&name)) {
            return Err(Unscannable::Grpc);
        }
        let mut names = list(&head.headers, header::CONTENT_ENCODING).filter(is_coding);
        match (names.next(), names.next()) {
            (None, _) => Ok(None),
            // Part of a compressed object cannot be decoded, so the stages see it as it is.
            _ if head.status == StatusCode::PARTIAL_CONTENT && !is_whole_range(&head.headers) => {
                Ok(None)
            }
            (Some(name), None) => Self::named(name).map(Some).ok_or(Unscannable::Coding),
            _ => Err(Unscannable::Coding),
        }
    }
}

fn is_whole_range(headers: &HeaderMap) -> bool {
    let range = headers.get(header::CONTENT_RANGE).and_then(|value| value.to_str().ok());
    let ends = range.and_then(|range| range.strip_prefix("bytes 0-")?.split_once('/'));
    ends.is_some_and(|(last, total)| {
        last.parse::<u64>().ok().and_then(|last| last.checked_add(1)) == total.parse().ok()
    })
}
