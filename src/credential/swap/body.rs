//! Finds what a request's body has in the fields that `inject` entries name. Pure.

use http::{HeaderMap, header::CONTENT_TYPE};
use memchr::memmem;

use crate::{
    credential::fields::{self, Field, Format},
    policy::Permit,
};

/// A body whose fields are judged is held in memory.
pub const MAX_BODY: usize = 32 << 20;

/// What a body has under the names that carry keys.
#[derive(Default)]
pub struct KeyFields {
    pub found: Vec<Field>,
    /// Why there may be others.
    pub doubt: Option<&'static str>,
}

impl KeyFields {
    /// Whether the host takes a key in some field.
    pub fn are_named(permit: &Permit<'_>) -> bool {
        names(permit).next().is_some()
    }

    /// Whether an origin might read fields in a body that starts so. Any other streams.
    pub fn may_be_in(headers: &HeaderMap, start: &[u8]) -> bool {
        let kinds = kinds(headers);
        ["json", "urlencoded", "multipart/"].iter().any(|kind| kinds.contains(kind))
            || !kinds.contains('/')
            || start.trim_ascii().is_empty()
            || Format::apparent(start) == Format::Json
    }

    /// `body` is `None` if it is over [`MAX_BODY`].
    pub fn read(permit: &Permit<'_>, headers: &HeaderMap, body: Option<&[u8]>) -> Self {
        let doubted = |why| Self { found: Vec::new(), doubt: Some(why) };
        let Some(body) = body else { return doubted("the body is over 32 MiB") };
        if fields::is_encoded(headers) {
            return doubted("the body is compressed");
        }
        let (names, kinds) = (Vec::from_iter(names(permit)), kinds(headers));
        if kinds.contains("multipart/") && !kinds.contains("json") && !kinds.contains("urlencoded")
        {
            return match names.iter().any(|name| has_part(body, name)) {
                true => doubted("it is a part of a multipart body, so send JSON or a form"),
                false => Self::default(),
            };
        }
        let (declared, apparent) = (Format::declared(headers), Format::apparent(body));
        let is_plain = declared == Some(apparent);
        // A body that is said to be one thing and looks like another is read as both.
        let as_form = kinds.contains("urlencoded") && apparent == Format::Json;
        let found = apparent.fields(body, &names).and_then(|mut found| {
            found.extend(if as_form { Format::Form.fields(body, &names)? } else { Vec::new() });
            Some(found)
        });
        match found {
            Some(mut found) if !body.contains(&0) => {
                let why = "the body is not plainly what its Content-Type says, JSON or a form";
                found.iter_mut().filter(|_| !is_plain).for_each(|field| field.doubt = Some(why));
                Self { found, doubt: None }
            }
            _ if names.iter().any(|name| may_spell(body, name)) => {
                doubted("the body is neither one JSON object nor a form")
            }
            _ => Self::default(),
        }
    }
}

fn names<'p>(permit: &Permit<'p>) -> impl Iterator<Item = &'p str> {
    permit.destinations().iter().filter_map(|entry| entry.inject.field.as_deref())
}

fn kinds(headers: &HeaderMap) -> String {
    let bytes = headers.get_all(CONTENT_TYPE).iter().flat_map(|kind| kind.as_bytes());
    bytes.map(|byte| char::from(byte.to_ascii_lowercase())).collect()
}

/// Whether a lenient reader could find the name: as it is, escaped, or in UTF-16 or UTF-32.
fn may_spell(body: &[u8], name: &str) -> bool {
    let text: Vec<_> = body.iter().filter(|byte| **byte != 0).map(u8::to_ascii_lowercase).collect();
    let text = Vec::from_iter(percent_encoding::percent_decode(&text)).to_ascii_lowercase();
    [&*name.to_ascii_lowercase(), "\\u"]
        .iter()
        .any(|it| memmem::find(&text, it.as_bytes()).is_some())
}

/// Parsers differ on where a part's head ends, so this takes each word up to the next blank line.
fn has_part(body: &[u8], name: &str) -> bool {
    let body = body.to_ascii_lowercase();
    let mut rest = &body[..];
    while let Some(start) = memmem::find(rest, b"content-disposition") {
        let end = memmem::find(&rest[start..], b"\r\n\r\n").map_or(rest.len(), |end| start + end);
        let head = percent_encoding::percent_decode(&rest[start..end]).decode_utf8_lossy();
        let head = head.replace('\\', "");
        let mut named = head.split(';').filter(|it| !it.trim_start().starts_with("filename"));
        let is_it = |word| fields::passes_for(word, name);
        if named.any(|it| it.split(['=', '"', '\'', ' ', '\t', '\r', '\n']).skip(1).any(is_it)) {
            return true;
        }
        rest = &rest[end..];
    }
    false
}
