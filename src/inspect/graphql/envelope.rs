//! Takes the calls out of an HTTP request, in the forms that no server reads in another way.

use std::collections::BTreeMap;

use http::{Method, header, request::Parts};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::document::Doubt;
use crate::{http::header::list, inspect::json};

const MAX_BATCH: usize = 100;

const NOT_PLAIN: Doubt = Doubt(
    "it must have a `query`, and beside it only `variables` and `operationName`: a persisted query cannot be read",
);

/// One call, as it was sent. Any other key could name a stored document that would run instead.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Envelope {
    pub query: String,
    operation_name: Option<String>,
    variables: Option<Box<RawValue>>,
    #[serde(rename = "extensions")]
    _extensions: Option<Extensions>,
}

/// Apollo's client gives its own version here.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Extensions {
    #[serde(rename = "clientLibrary")]
    _client_library: Option<serde::de::IgnoredAny>,
}

pub type Variables = BTreeMap<String, Box<RawValue>>;

pub fn open(head: &Parts, body: &[u8]) -> Result<Vec<Envelope>, Doubt> {
    let query = head.uri.query().unwrap_or("");
    match head.method {
        Method::GET | Method::HEAD if body.is_empty() => Ok(vec![from_url(query)?]),
        Method::POST if query.is_empty() => from_body(head, body),
        _ => Err(Doubt("it must be a GET with no body, or a POST with no query string")),
    }
}

fn from_url(query: &str) -> Result<Envelope, Doubt> {
    const UNCLEAR: Doubt =
        Doubt("its query string has a `;`, a repeated name, or what is not UTF-8");
    let decode = |text: &str| match percent_decode_str(&text.replace('+', " ")).decode_utf8() {
        Ok(decoded) if !text.contains(';') => Ok(decoded.into_owned()),
        _ => Err(UNCLEAR),
    };
    let mut members = BTreeMap::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let (name, value) = (decode(name)?, decode(value)?);
        let value = match name.as_str() {
            "extensions" => unique(value.as_bytes())?.to_owned(),
            _ => serde_json::value::to_raw_value(&value).map_err(|_| UNCLEAR)?,
        };
        if members.insert(name, value).is_some() {
            return Err(UNCLEAR);
        }
    }
    from_json(&serde_json::to_string(&members).map_err(|_| UNCLEAR)?)
}

fn from_body(head: &Parts, body: &[u8]) -> Result<Vec<Envelope>, Doubt> {
    let mut codings = list(&head.headers, header::CONTENT_ENCODING);
    if codings.any(|coding| !coding.eq_ignore_ascii_case("identity")) {
        return Err(Doubt("its body is encoded"));
    }
    // A body of another type, or of none, could be a form that has a `query` of its own.
    let kind = list(&head.headers, header::CONTENT_TYPE).collect::<Vec<_>>().join(",");
    let kind = kind.to_ascii_lowercase().replace([' ', '\t', '"'], "");
    match kind.strip_suffix(";charset=utf-8").unwrap_or(&kind) {
        "application/json" => {}
        "application/graphql" => {
            let query =
                str::from_utf8(body).map_err(|_| Doubt("its body is not UTF-8"))?.to_owned();
            return Ok(vec![Envelope { query, ..Envelope::default() }]);
        }
        _ => return Err(Doubt("it must have `Content-Type: application/json`, in UTF-8")),
    }
    let text = unique(body)?.get();
    match serde_json::from_str::<Vec<&RawValue>>(text) {
        Ok(batch) if (1..=MAX_BATCH).contains(&batch.len()) => {
            batch.iter().map(|call| from_json(call.get())).collect()
        }
        Ok(_) => Err(Doubt("a batch must have from 1 to 100 calls")),
        Err(_) => Ok(vec![from_json(text)?]),
    }
}

fn from_json(text: &str) -> Result<Envelope, Doubt> {
    // serde would also fill a struct from a list.
    serde_json::from_str(text).ok().filter(|_| text.starts_with('{')).ok_or(NOT_PLAIN)
}

fn unique(text: &[u8]) -> Result<&RawValue, Doubt> {
    json::parse(text).map_err(|_| Doubt("its JSON is not valid, or repeats a key"))
}

impl Envelope {
    pub fn operation_name(&self) -> Option<&str> {
        self.operation_name.as_deref().filter(|name| !name.is_empty())
    }

    /// They are JSON in a string in a URL, and GitLab takes that form in a body too.
    pub fn variables(&self) -> Result<Variables, Doubt> {
        let sent = self.variables.as_ref().map_or("null", |sent| sent.get());
        let inner = serde_json::from_str::<String>(sent).ok();
        let text = match inner.as_deref() {
            Some("") => "null",
            Some(inner) => unique(inner.as_bytes())?.get(),
            None => sent,
        };
        let variables = serde_json::from_str::<Option<Variables>>(text);
        variables
            .map(Option::unwrap_or_default)
            .map_err(|_| Doubt("its `variables` is not an object"))
    }
}
