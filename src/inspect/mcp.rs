//! MCP over Streamable HTTP: judges tool calls by name, and hides refused tools from listings.
//!
//! Only a request whose rules have `mcp` comes here. Its body goes upstream as it was sent.

pub mod listing;

use std::sync::Arc;

use base64::prelude::*;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, header};
use serde_json::{json, value::RawValue};

use super::{
    BodyStart, Finding, Request, Unread,
    json::{self, Object},
};
use crate::{
    http::{header::list, pipeline::Stage},
    policy::{NameRules, Reason, Refusal},
    report::MAX_TEXT,
    stop::{REASON_HEADER, Stop},
};

const MAX_BODY: usize = 4 << 20;
const MAX_BATCH: usize = 100;
/// Of a method, a tool's name or an id.
const MAX_NAME: usize = 256;
/// In JSON-RPC's range for servers, and not one that MCP has taken.
const ERROR_CODE: i32 = -32010;

/// What a request's body asks of the server.
#[derive(Debug, Default)]
pub struct Messages {
    /// Each once.
    tools: Vec<String>,
    /// The reply may hold a listing.
    lists: bool,
    ids: Vec<Box<RawValue>>,
    is_batch: bool,
    /// An id names a request only within its session, so these two have both.
    session_ids: Vec<String>,
    cancelled: Vec<String>,
}

pub fn read(request: &Request, body: &BodyStart) -> Result<Messages, Unread> {
    if request.is_websocket {
        return Err(uncertain("a WebSocket's messages are not read").into());
    }
    let body = body.whole(MAX_BODY)?.ok_or_else(|| uncertain("its body is over 4 MiB"))?;
    Ok(Messages::read(&request.head.headers, body)?)
}

fn uncertain(why: &str) -> Refusal {
    Reason::AmbiguousRequest
        .because(format!("this request is under MCP rules and cannot be judged for certain: {why}"))
        .fix("if it is not MCP, limit the `mcp` entry with `paths`")
}

impl Messages {
    /// Refuses whatever a server could read in another way than we do.
    fn read(headers: &HeaderMap, body: &[u8]) -> Result<Self, Refusal> {
        if body.is_empty() {
            // A GET can resume a stream that was cut off in the middle of a listing.
            return Self { lists: true, ..Self::default() }.agreeing_with(headers);
        }
        if list(headers, header::CONTENT_ENCODING)
            .any(|coding| !coding.eq_ignore_ascii_case("identity"))
        {
            return Err(uncertain("its body is encoded"));
        }
        let mut parts = list(headers, header::CONTENT_TYPE).flat_map(|kind| kind.split(';'));
        let is_plain_json = |part: &str| {
            let part = part.trim().replace('"', "").to_ascii_lowercase();
            ["application/json", "charset=utf-8"].contains(&part.as_str())
        };
        if !parts.all(is_plain_json) {
            return Err(uncertain("its Content-Type is not application/json in UTF-8"));
        }
        let value =
            json::parse(body).map_err(|_| uncertain("its body is not JSON, or repeats a key"))?;
        let batch: Option<Vec<&RawValue>> = serde_json::from_str(value.get()).ok();
        if batch.as_ref().is_some_and(|batch| batch.len() > MAX_BATCH) {
            return Err(uncertain(&format!("it has over {MAX_BATCH} messages")));
        }
        let mut messages = Self { is_batch: batch.is_some(), ..Self::default() };
        let session = list(headers, "mcp-session-id").next().unwrap_or("");
        for message in batch.unwrap_or(vec![value]) {
            messages.add(&object(Some(message))?, session)?;
        }
        // Or a person could approve, and the log leave out, a name that was cut off.
        if messages.tools.join(", ").len() > MAX_TEXT {
            return Err(uncertain("it calls too many tools to show them all"));
        }
        messages.agreeing_with(headers)
    }

    fn add(&mut self, message: &Object<'_>, session: &str) -> Result<(), Refusal> {
        let in_session = |id: &&RawValue| format!("{} {session:.MAX_NAME$}", id.get());
        let Some(method) = member(message, "method")? else { return Ok(()) };
        match message.get("id") {
            Some(id) if id.get().len() > MAX_NAME => return Err(uncertain("its id is too long")),
            id => self.ids.extend(id.map(|id| (*id).to_owned())),
        }
        self.session_ids.extend(message.get("id").map(in_session));
        match name(Some(method))?.trim().to_lowercase().as_str() {
            "tools/list" => self.lists = true,
            "notifications/cancelled" => {
                let params = object(member(message, "params")?).unwrap_or_default();
                self.cancelled.extend(params.get("requestId").map(in_session));
            }
            "tools/call" => {
                let tool = name(member(&object(member(message, "params")?)?, "name")?)?;
                if !self.tools.contains(&tool) {
                    self.tools.push(tool);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The headers that mirror a call are there for gateways to route by, so they must not name
    /// another tool than the body does.
    fn agreeing_with(self, headers: &HeaderMap) -> Result<Self, Refusal> {
        let says_call =
            list(headers, "mcp-method").any(|method| method.eq_ignore_ascii_case("tools/call"));
        let is_called = |sent: &HeaderValue| {
            let encoded = sent
                .as_bytes()
                .strip_prefix(b"=?base64?")
                .and_then(|rest| rest.strip_suffix(b"?="));
            let decoded = encoded.and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
            self.tools
                .iter()
                .any(|tool| tool.as_bytes() == decoded.as_deref().unwrap_or(sent.as_bytes()))
        };
        let agrees = if self.tools.is_empty() {
            !says_call
        } else {
            headers.get_all("mcp-name").iter().all(is_called)
        };
        if agrees {
            Ok(self)
        } else {
            Err(uncertain("its Mcp-Method or Mcp-Name header contradicts its body"))
        }
    }
}

impl Finding for Messages {
    fn names(&self) -> &[String] {
        &self.tools
    }

    fn ids(&self) -> &[String] {
        &self.session_ids
    }

    fn cancels(&self) -> &[String] {
        &self.cancelled
    }

    fn reply_stage(&self, rules: Vec<Arc<NameRules>>) -> Option<Box<dyn Stage>> {
        self.lists.then(|| Box::new(listing::Filter::new(rules)) as _)
    }

    /// A JSON-RPC error reaches the model, where an HTTP error would only break the client's
    /// transport.
    fn refusal(&self, stop: &Stop) -> Option<Response<Bytes>> {
        let is_for_model = matches!(stop, Stop::Refused(refusal) if matches!(refusal.reason, Reason::ToolNotAllowed | Reason::NotApproved));
        let error = json!({ "code": ERROR_CODE, "message": stop.for_agent(), "data": { "reason": stop.code() } });
        let errors: Vec<_> = self
            .ids
            .iter()
            .map(|id| format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#))
            .collect();
        let first = errors.first().filter(|_| is_for_model)?;
        let body = if self.is_batch { format!("[{}]", errors.join(",")) } else { first.clone() };
        let reply = Response::builder().header(header::CONTENT_TYPE, "application/json");
        reply.header(REASON_HEADER, stop.code()).body(body.into()).ok()
    }
}

fn object(value: Option<&RawValue>) -> Result<Object<'_>, Refusal> {
    let parsed = value.and_then(|value| serde_json::from_str(value.get()).ok());
    parsed.ok_or_else(|| uncertain("a message or its `params` is not an object"))
}

/// Go's decoder matches keys whatever their case, and folds `ſ` to `s`.
fn member<'a>(object: &Object<'a>, key: &str) -> Result<Option<&'a RawValue>, Refusal> {
    let upper = key.to_uppercase();
    if object
        .keys()
        .any(|other| other != key && (other.to_uppercase() == upper || other.contains('\0')))
    {
        return Err(uncertain("it spells a key in another case"));
    }
    Ok(object.get(key).copied())
}

fn name(value: Option<&RawValue>) -> Result<String, Refusal> {
    let text = value.and_then(|value| serde_json::from_str::<String>(value.get()).ok());
    let plain = text.filter(|name| name.len() <= MAX_NAME && !name.contains(char::is_control));
    plain.ok_or_else(|| uncertain("a method or tool has no plain name"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tools(headers: &[(&'static str, &str)], body: &str) -> Option<Vec<String>> {
        let headers =
            headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        Messages::read(&headers.collect(), body.as_bytes()).ok().map(|messages| messages.tools)
    }

    const CALL: &str = r#"{"id":1,"method":"tools/call","params":{"name":"a"}}"#;

    #[test]
    fn calls_are_found_however_they_are_spelt() {
        let a = Some(vec!["a".to_owned()]);
        assert_eq!(tools(&[("content-type", "Application/JSON; charset=\"UTF-8\"")], CALL), a);
        assert_eq!(
            tools(&[("mcp-method", "tools/call"), ("mcp-name", "=?base64?YQ==?=")], CALL),
            a
        );
        assert_eq!(tools(&[], r#"{"\u006dethod":"Tools\/Call ","params":{"name":"\u0061"}}"#), a);
        assert_eq!(tools(&[], &format!(r#"[{{"id":7,"result":{{}}}},{CALL}]"#)), a);
        assert_eq!(tools(&[], r#"{"method":"prompts/get","params":{"name":"a"}}"#), Some(vec![]));
    }

    #[test]
    fn a_batch_is_short_enough_to_keep_and_to_show_whole() {
        let batch = |calls: Vec<String>| tools(&[], &format!("[{}]", calls.join(",")));
        let distinct = |n| (0..n).map(|n| CALL.replace("\"a\"", &format!("\"{n:056}\""))).collect();
        assert_eq!(batch(vec![CALL.to_owned(); MAX_BATCH]), Some(vec!["a".to_owned()]));
        assert_eq!(batch(vec![CALL.to_owned(); MAX_BATCH + 1]), None);
        assert_eq!(batch(distinct(17)).unwrap().len(), 17);
        assert_eq!(batch(distinct(18)), None);
        assert_eq!(tools(&[], &CALL.replace('1', &format!("[{}0]", "0,".repeat(MAX_NAME)))), None);
    }

    #[test]
    fn what_a_server_could_read_another_way_is_refused() {
        for body in [
            r#"{"method":"tools/call","params":{"name":"a","name":"b"}}"#,
            r#"{"method":"ping","method":"tools/call","params":{"name":"b"}}"#,
            r#"{"method":"tools/call","params":{"name":"a","arguments":{"x":1,"x":2}}}"#,
            r#"{"method":"tools/call","params":{"name":"a","Name":"b"}}"#,
            r#"{"method":"tools/call","params":{"name":"a"},"paramſ":{"name":"b"}}"#,
            r#"{"METHOD":"tools/call","params":{"name":"b"}}"#,
            r#"{"method":"tools/call","params":["b"]}"#,
            r#"{"method":"tools/call","params":{"name":["b"]}}"#,
            r#"{"method":"tools/call\u0000","params":{"name":"b"}}"#,
            r#"[[{"method":"tools/call","params":{"name":"b"}}]]"#,
            r#"{"method":"ping"} {"method":"tools/call","params":{"name":"b"}}"#,
            "\u{feff}{}",
        ] {
            assert_eq!(tools(&[], body), None, "{body}");
        }
        for header in [
            ("content-encoding", "gzip"),
            ("content-type", "application/json; charset=utf-7"),
            ("content-type", "application/x-www-form-urlencoded"),
            ("mcp-name", "b"),
        ] {
            assert_eq!(tools(&[header], CALL), None, "{header:?}");
        }
        assert_eq!(tools(&[("mcp-method", "tools/call"), ("mcp-name", "b")], ""), None);
    }
}
