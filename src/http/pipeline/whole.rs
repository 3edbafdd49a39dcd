//! Decodes a request's body that is held whole.

use std::io;

use bytes::Bytes;
use http::{HeaderMap, header::CONTENT_ENCODING};

use super::{codec::Decoder, coding::Coding};
use crate::http::header::list;

/// Stops as soon as the result is over `limit`.
pub fn decode_whole(headers: &HeaderMap, body: Bytes, limit: usize) -> io::Result<Bytes> {
    let mut names =
        list(headers, CONTENT_ENCODING).filter(|it| !it.eq_ignore_ascii_case("identity"));
    let mut decoder = match (names.next().map(Coding::named), names.next()) {
        (None, _) => return Ok(body),
        (Some(Some(coding)), None) => Decoder::new(coding),
        _ => return Err(io::Error::other("its coding is not one of gzip, deflate, br and zstd")),
    };
    decoder.feed(body);
    let mut plain = Vec::new();
    while let Some(piece) = decoder.next()? {
        if plain.len() + piece.len() > limit {
            return Err(io::Error::other(format!("it grows to over {} MiB", limit >> 20)));
        }
        plain.extend_from_slice(&piece);
    }
    decoder.finish().map(|()| plain.into())
}
