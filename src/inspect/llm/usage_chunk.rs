//! Has a streamed chat report its usage although the client did not ask, and keeps that report
//! from the client, which may take a chunk with no choices for an error.

use std::{collections::BTreeMap, io};

use aws_lc_rs::digest::{SHA256, digest};
use bytes::{Bytes, BytesMut};
use http::{
    HeaderMap,
    header::{CONTENT_ENCODING, CONTENT_LENGTH},
    response::Parts,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::{RawValue, to_raw_value};

use super::Call;
use crate::http::pipeline::Stage;

/// A longer line is no report, and is not held.
const MAX_LINE: usize = 16 << 10;

type Members<'a> = BTreeMap<String, &'a RawValue>;

/// Gives the body to send in place of the client's, if that does not ask for usage.
pub fn request_it(call: &Call, headers: &mut HeaderMap) -> Option<Bytes> {
    let mut top: Members<'_> = serde_json::from_slice(call.without_usage.as_ref()?).ok()?;
    let sent = top.get("stream_options").copied();
    let mut options: Members<'_> =
        sent.and_then(|options| serde_json::from_str(options.get()).ok()).unwrap_or_default();
    options.insert("include_usage".to_owned(), RawValue::TRUE);
    let options = to_raw_value(&options).ok()?;
    top.insert("stream_options".to_owned(), &options);
    let body = serde_json::to_vec(&top).ok()?;
    if let Some(hash) = headers.get_mut("x-amz-content-sha256") {
        *hash = hex::encode(digest(&SHA256, &body)).try_into().ok()?;
    }
    headers.remove(CONTENT_ENCODING);
    headers.insert(CONTENT_LENGTH, body.len().into());
    Some(body.into())
}

/// Takes the report out of a stream of events. It holds nothing back but part of a line.
#[derive(Default)]
pub struct Remover {
    is_success: bool,
    line: BytesMut,
    /// The start of this line has gone on.
    is_in_long_line: bool,
    /// The blank line that ends the report goes too.
    is_after_report: bool,
}

impl Stage for Remover {
    fn head(&mut self, head: &mut Parts) {
        self.is_success = head.status.is_success();
    }

    fn wants_body(&self) -> bool {
        self.is_success
    }

    fn push(&mut self, piece: Bytes) -> io::Result<Bytes> {
        let mut passed = BytesMut::with_capacity(piece.len());
        for part in piece.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(part);
            let is_ended = part.ends_with(b"\n");
            let is_long = self.is_in_long_line || self.line.len() > MAX_LINE;
            if is_ended || is_long {
                let is_report = !is_long && is_report(&self.line);
                let ends_report = self.is_after_report && self.line.trim_ascii().is_empty();
                if !is_report && !ends_report {
                    passed.extend_from_slice(&self.line);
                }
                self.line.clear();
                (self.is_in_long_line, self.is_after_report) = (!is_ended, is_report);
            }
        }
        Ok(passed.freeze())
    }

    fn finish(&mut self) -> io::Result<Bytes> {
        Ok(self.line.split().freeze())
    }
}

fn is_report(line: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Chunk {
        choices: Option<Vec<IgnoredAny>>,
        usage: Option<IgnoredAny>,
        error: Option<IgnoredAny>,
    }
    let chunk = line.strip_prefix(b"data:").and_then(|json| serde_json::from_slice(json).ok());
    chunk.is_some_and(|Chunk { choices, usage, error }| {
        usage.is_some() && error.is_none() && choices.is_none_or(|choices| choices.is_empty())
    })
}
