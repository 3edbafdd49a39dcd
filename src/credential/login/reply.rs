//! Takes the tokens out of a token endpoint's reply. What the client gets is written anew from the
//! parsed fields, so nothing passes that was not understood.

use std::time::{Duration, SystemTime};

use base64::prelude::*;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};
use url::form_urlencoded;

use super::{
    TokenPlaceholders,
    store::{Record, Token},
};
use crate::{
    credential::{checked, fields::Format, mask::Mask},
    policy::Login,
};

const ID_FIELD: &str = "id_token";
/// Any other, such as a cookie, could be a credential.
const PASSED_HEADERS: [&str; 4] =
    ["cache-control", "dpop-nonce", "retry-after", "www-authenticate"];
/// A field whose name ends so is taken for a further credential, and left out.
const CREDENTIAL_ENDINGS: [&str; 6] = ["token", "tokens", "key", "secret", "password", "jwt"];
const MAX_LIFETIME: f64 = 10.0 * 365.0 * 86_400.0;

pub struct TokenReply<'l> {
    login: &'l Login,
    status: StatusCode,
    headers: HeaderMap,
    format: Format,
    /// All but the tokens.
    fields: Map<String, Value>,
    access: Option<SecretString>,
    refresh: Option<SecretString>,
    id: Option<SecretString>,
}

impl<'l> TokenReply<'l> {
    /// An error ends the sentence "the reply ...".
    pub fn read(reply: Response<Bytes>, login: &'l Login) -> Result<Self, &'static str> {
        let (head, body) = reply.into_parts();
        let format = Format::apparent(&body);
        let fields = match format {
            Format::Json => serde_json::from_slice(&body).ok(),
            Format::Form => form(body.trim_ascii()),
        };
        let mut fields: Map<_, _> = fields.ok_or("is neither a JSON object nor a form")?;
        let mut take = |name: &str| match fields.remove(name) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) if text.is_empty() => Ok(None),
            Some(Value::String(text)) if let Ok(token) = checked(&text) => Ok(Some(token)),
            Some(_) => Err("has a token that is not one line of text"),
        };
        let (access, refresh, id) =
            (take(&login.access_field)?, take(&login.refresh_field)?, take(ID_FIELD)?);
        let (status, headers) = (head.status, head.headers);
        Ok(Self { login, status, headers, format, fields, access, refresh, id })
    }

    pub fn secrets(&self) -> Vec<&SecretString> {
        [&self.id, &self.refresh, &self.access].into_iter().flatten().collect()
    }

    /// Says whether tokens were granted. A refresh may leave out those that stay the same.
    pub fn give_tokens_to(&self, record: &mut Record) -> Result<bool, &'static str> {
        // GitHub says "not yet" with a 200.
        let is_error = self.access.is_none() && self.fields.contains_key("error");
        if !self.status.is_success() || is_error {
            return Ok(false);
        }
        if self.access.is_none() && (record.secrets().is_empty() || self.secrets().is_empty()) {
            return Err("has no access token where one is expected");
        }
        record.received = SystemTime::now();
        if let Some(access) = self.access.clone() {
            record.access = Token(access);
            record.expire_after(self.lifetime());
        }
        record.refresh = self.refresh.clone().map(Token).or(record.refresh.take());
        record.id = self.id.clone().map(Token).or(record.id.take());
        if let Some(Value::String(scope)) = self.fields.get("scope") {
            record.scope.clone_from(scope);
        }
        Ok(true)
    }

    fn lifetime(&self) -> Option<Duration> {
        let stated = self.fields.get("expires_in")?;
        let seconds = stated.as_f64().or_else(|| stated.as_str()?.parse().ok())?;
        Duration::try_from_secs_f64(seconds.min(MAX_LIFETIME)).ok()
    }

    /// With no `placeholders`, the tokens are just left out.
    pub fn for_client(
        &self,
        mask: Option<&Mask>,
        placeholders: Option<&TokenPlaceholders>,
    ) -> Response<Bytes> {
        let mut fields = self.fields.clone();
        leave_out_credentials(&mut fields);
        if let Some(placeholders) = placeholders {
            let shown = [
                (
                    &*self.login.access_field,
                    self.access.as_ref().map(|_| placeholders.access.clone()),
                ),
                (
                    &self.login.refresh_field,
                    self.refresh.as_ref().map(|_| placeholders.refresh.clone()),
                ),
                (ID_FIELD, self.id.as_ref().map(|id| unsigned(id, placeholders))),
            ];
            let shown =
                shown.into_iter().filter_map(|(name, text)| Some((name.into(), text?.into())));
            fields.extend(shown);
        }
        let text = match self.format {
            Format::Json => Value::Object(fields).to_string(),
            Format::Form => form_urlencoded::Serializer::new(String::new())
                .extend_pairs(fields.iter().filter_map(|(name, it)| Some((name, it.as_str()?))))
                .finish(),
        };
        let mut reply = in_format(text.into());
        *reply.status_mut() = self.status;
        let passed =
            self.headers.iter().filter(|(name, _)| PASSED_HEADERS.contains(&name.as_str()));
        reply.headers_mut().extend(passed.map(|(name, value)| (name.clone(), value.clone())));
        mask.inspect(|mask| mask.whole_reply(&mut reply));
        reply
    }
}

/// Any text can be read as a form, so only one whose names are words counts.
fn form(body: &[u8]) -> Option<Map<String, Value>> {
    let is_pair = |pair: &[u8]| {
        let name = &pair[..memchr::memchr(b'=', pair).unwrap_or(0)];
        !name.is_empty() && name.iter().all(|b| b.is_ascii_alphanumeric() || b"_-.".contains(b))
    };
    let is_form =
        body.iter().all(u8::is_ascii_graphic) && body.split(|byte| *byte == b'&').all(is_pair);
    let pairs = form_urlencoded::parse(body).into_owned();
    is_form.then(|| pairs.map(|(name, value)| (name, value.into())).collect())
}

fn leave_out_credentials(fields: &mut Map<String, Value>) {
    fn within(value: &mut Value) {
        match value {
            Value::Object(fields) => leave_out_credentials(fields),
            Value::Array(items) => items.iter_mut().for_each(within),
            _ => {}
        }
    }
    fields.retain(|name, value| {
        within(value);
        let name = name.to_ascii_lowercase();
        !CREDENTIAL_ENDINGS.iter().any(|ending| name.ends_with(ending))
    });
}

/// What an ID token says, which clients read.
pub fn claims(id: &SecretString) -> Option<Value> {
    let [_, payload, _] = Vec::from_iter(id.expose_secret().split('.'))[..] else { return None };
    let payload = BASE64_URL_SAFE_NO_PAD.decode(payload.trim_end_matches('=')).ok()?;
    let mut claims = serde_json::from_slice(&payload).ok()?;
    leave_out_credentials(&mut claims);
    Some(Value::Object(claims))
}

/// An ID token that says the same and proves nothing.
pub fn unsigned(id: &SecretString, placeholders: &TokenPlaceholders) -> String {
    let Some(claims) = claims(id) else { return placeholders.id.clone() };
    let parts = [r#"{"alg":"RS256","typ":"JWT"}"#, &claims.to_string(), &placeholders.id];
    parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".")
}

pub fn remember(shown: &Response<Bytes>, record: &mut Record) {
    record.shown = String::from_utf8_lossy(shown.body()).into_owned();
}

/// The last reply that granted tokens, as its client got it.
pub fn again(record: &Record) -> Response<Bytes> {
    in_format(record.shown.clone().into())
}

fn in_format(body: Bytes) -> Response<Bytes> {
    let kind = match Format::apparent(&body) {
        Format::Json => "application/json",
        Format::Form => "application/x-www-form-urlencoded",
    };
    let mut reply = Response::new(body);
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    reply
}
