//! The top-level fields of a request's JSON or form body, and where an origin might read others.

use std::{fmt, ops::Range};

use bytes::Bytes;
use http::{HeaderMap, header};
use percent_encoding::{percent_decode_str, percent_encode};
use secrecy::{ExposeSecret, SecretString};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use zeroize::Zeroizing;

use super::{encode::QUERY_ESCAPES, query};
use crate::http::header::list;

/// Bounds the memory that a body of tiny fields can take.
const TOO_MANY: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    Form,
}

pub struct Field {
    pub name: String,
    /// Decoded. A value that is no string is its JSON, and `null` is empty.
    pub value: String,
    pub at: ValueAt,
    /// Why an origin might not take it for the field that it seems.
    pub doubt: Option<&'static str>,
}

/// Where a value is spelt in its body, and how.
#[derive(Debug, Clone)]
pub struct ValueAt(Range<usize>, Format);

impl Format {
    /// What the headers say that the body is, if they say one thing that can be read as it stands.
    pub fn declared(headers: &HeaderMap) -> Option<Self> {
        let [kind] = Vec::from_iter(headers.get_all(header::CONTENT_TYPE))[..] else { return None };
        let kind = kind.to_str().ok()?.to_ascii_lowercase().replace([' ', '\t', '"'], "");
        let mut parts = kind.split(';');
        let format = match parts.next()? {
            "application/x-www-form-urlencoded" => Self::Form,
            "application/json" => Self::Json,
            other if other.ends_with("+json") && !other.contains(',') => Self::Json,
            _ => return None,
        };
        let is_plain = |part| matches!(part, "" | "charset=utf-8" | "charset=us-ascii");
        (parts.all(is_plain) && !is_encoded(headers)).then_some(format)
    }

    /// What a body looks like, whatever it is said to be.
    pub fn apparent(body: &[u8]) -> Self {
        let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        if text.trim_ascii_start().starts_with(b"{") { Self::Json } else { Self::Form }
    }

    /// The fields that could pass for one of `names`, in order and with repeats, up to a few.
    /// `None` is a body that is not in this format, or has more.
    pub fn fields(self, body: &[u8], names: &[&str]) -> Option<Vec<Field>> {
        let is_wanted = |sent: &str| names.iter().any(|name| passes_for(sent, name));
        let text = str::from_utf8(body).ok()?;
        let at = |value: &str| {
            let start = value.as_ptr().addr() - text.as_ptr().addr();
            ValueAt(start..start + value.len(), self)
        };
        let of_json = |(name, raw): (String, &RawValue)| {
            let value = serde_json::from_str::<Option<String>>(raw.get());
            let value = value.map_or_else(|_| raw.get().to_owned(), Option::unwrap_or_default);
            Field { name, value, at: at(raw.get()), doubt: None }
        };
        let of_form = |pair: query::Parameter| Field {
            name: decoded(pair.name),
            value: decoded(pair.value),
            at: at(pair.value),
            doubt: pair.doubt(),
        };
        let fields: Vec<_> = match self {
            Self::Json => {
                let mut json = serde_json::Deserializer::from_str(text);
                let members = json.deserialize_map(Members(is_wanted)).ok()?;
                json.end().ok()?;
                members.into_iter().map(of_json).collect()
            }
            Self::Form => (query::split("", text).filter(|pair| is_wanted(&decoded(pair.name))))
                .take(TOO_MANY)
                .map(of_form)
                .collect(),
        };
        (fields.len() < TOO_MANY).then_some(fields)
    }
}

pub fn is_encoded(headers: &HeaderMap) -> bool {
    list(headers, header::CONTENT_ENCODING).any(|name| !name.eq_ignore_ascii_case("identity"))
}

fn decoded(text: &str) -> String {
    percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned()
}

/// Whether an origin could take the field `sent` for the field `name`.
pub fn passes_for(sent: &str, name: &str) -> bool {
    // Go's JSON reader folds these two to ASCII.
    query::is_alias(&sent.replace('\u{212a}', "k").replace('\u{17f}', "s"), name)
}

/// `body` with these values, and every other byte as it was.
pub fn with_values(body: &[u8], mut values: Vec<(ValueAt, SecretString)>) -> Bytes {
    values.sort_by_key(|(ValueAt(range, _), _)| range.start);
    let spell = |(ValueAt(_, format), secret): &(ValueAt, SecretString)| {
        Zeroizing::new(match format {
            Format::Json => serde_json::to_string(secret.expose_secret()).unwrap_or_default(),
            Format::Form => {
                percent_encode(secret.expose_secret().as_bytes(), QUERY_ESCAPES).collect()
            }
        })
    };
    let spelt: Vec<_> = values.iter().map(spell).collect();
    let (mut pieces, mut from) = (Vec::new(), 0);
    for ((ValueAt(range, _), _), value) in values.iter().zip(&spelt) {
        pieces.extend([&body[from..range.start], value.as_bytes()]);
        from = range.end;
    }
    pieces.push(&body[from..]);
    Bytes::from_owner(Zeroizing::new(pieces.concat()))
}

/// Gathers the members of an object whose names it picks.
struct Members<F>(F);

impl<'de, F: Fn(&str) -> bool> Visitor<'de> for Members<F> {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((name, value)) = map.next_entry::<String, _>()? {
            if self.0(&name) && members.len() < TOO_MANY {
                members.push((name, value));
            }
        }
        Ok(members)
    }
}
