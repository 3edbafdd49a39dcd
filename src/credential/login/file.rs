//! Fills in the file with which a client starts signed in. It holds placeholders, never a token.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::{TokenPlaceholders, reply, store::Record};

/// Stated to the client for a token with no stated end.
const LONG: Duration = Duration::from_secs(365 * 86_400);

/// Text is escaped as for a JSON string, whose quotes the template has.
pub fn fill(template: &str, record: &Record, placeholders: &TokenPlaceholders) -> String {
    let (id, now) = (record.id.as_ref().map(|token| &token.0), SystemTime::now());
    let value = |name: &str| -> Option<Value> {
        Some(match name {
            "access_token" => placeholders.access.clone().into(),
            "refresh_token" => placeholders.refresh.clone().into(),
            "id_token" => reply::unsigned(id?, placeholders).into(),
            "now" => humantime::format_rfc3339_seconds(now).to_string().into(),
            "scopes" => record.scope.split_whitespace().collect(),
            "expires_at" => {
                let end = record.expires.unwrap_or(now + LONG);
                (end.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_millis() as u64).into()
            }
            _ => claim(&reply::claims(id?)?, name.strip_prefix("claim.")?)?.clone(),
        })
    };
    let mut pieces = template.split("{{");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for (name, rest) in pieces.filter_map(|piece| piece.split_once("}}")) {
        let json = value(name.trim()).map(|value| value.to_string()).unwrap_or_default();
        let unquoted = json.strip_prefix('"').and_then(|json| json.strip_suffix('"'));
        text.extend([unquoted.unwrap_or(&json), rest]);
    }
    text
}

/// At any depth, since providers put theirs under a URL.
fn claim<'c>(claims: &'c Value, name: &str) -> Option<&'c Value> {
    let claims = claims.as_object()?;
    claims.get(name).or_else(|| claims.values().find_map(|inner| claim(inner, name)))
}
