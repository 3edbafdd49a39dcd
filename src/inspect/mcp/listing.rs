//! Takes refused tools out of `tools/list` results, so that the model does not try them. This is
//! a courtesy: what it misses is still refused when called.

use std::{collections::BTreeMap, io, sync::Arc};

use bytes::{Bytes, BytesMut};
use http::{header::CONTENT_TYPE, response::Parts};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::{
    http::pipeline::Stage,
    policy::{Effect, NameRules},
};

/// For a JSON reply, and for one event.
const MAX_MESSAGE: usize = 16 << 20;

pub struct Filter {
    rules: Vec<Arc<NameRules>>,
    /// None if the reply is of a type that holds no messages.
    framing: Option<Framing>,
    unfinished: BytesMut,
}

enum Framing {
    Json,
    Events(Events),
}

#[derive(Deserialize)]
struct Tool {
    name: String,
}

impl Stage for Filter {
    fn head(&mut self, head: &mut Parts) {
        let kind = head.headers.get(CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
        self.framing = match kind {
            Some(kind) if kind.starts_with(b"application/json") => Some(Framing::Json),
            Some(kind) if kind.starts_with(b"text/event-stream") => {
                Some(Framing::Events(Events::default()))
            }
            _ => None,
        };
    }

    fn wants_body(&self) -> bool {
        self.framing.is_some()
    }

    fn push(&mut self, piece: Bytes) -> io::Result<Bytes> {
        self.unfinished.extend_from_slice(&piece);
        let mut filtered = Vec::new();
        while let Some(Framing::Events(events)) = &mut self.framing
            && let Some(event) = events.next(&mut self.unfinished)
        {
            filtered.extend_from_slice(&self.event(&event).map_or(event, Bytes::from));
        }
        if self.unfinished.len() > MAX_MESSAGE {
            return Err(io::Error::other("an MCP message is over 16 MiB"));
        }
        Ok(filtered.into())
    }

    fn finish(&mut self) -> io::Result<Bytes> {
        let rest = self.unfinished.split().freeze();
        let filtered = match self.framing {
            Some(Framing::Events(_)) => self.event(&rest),
            _ => str::from_utf8(&rest).ok().and_then(|json| self.messages(json)),
        };
        Ok(filtered.map_or(rest, Bytes::from))
    }
}

impl Filter {
    pub fn new(rules: Vec<Arc<NameRules>>) -> Self {
        Self { rules, framing: None, unfinished: BytesMut::new() }
    }

    /// Each of these gives `None` when there is nothing to take out.
    fn event(&self, event: &[u8]) -> Option<String> {
        let lines = || {
            Some(str::from_utf8(event).ok()?.split(['\r', '\n']).filter(|line| !line.is_empty()))
        };
        let data: Vec<_> = lines()?.filter_map(|line| line.strip_prefix("data:")).collect();
        let filtered = self.messages(&data.join(" "))?;
        let others = lines()?.filter(|line| !line.starts_with("data:"));
        Some(others.flat_map(|line| [line, "\n"]).chain(["data: ", &filtered, "\n\n"]).collect())
    }

    fn messages(&self, json: &str) -> Option<String> {
        let Ok(batch) = serde_json::from_str::<Vec<&RawValue>>(json) else {
            return self.message(json);
        };
        let filtered: Vec<_> = batch.iter().map(|message| self.message(message.get())).collect();
        let all: Vec<_> = batch
            .iter()
            .zip(&filtered)
            .map(|(old, new)| new.as_deref().unwrap_or(old.get()))
            .collect();
        filtered.iter().any(Option::is_some).then(|| format!("[{}]", all.join(",")))
    }

    /// The tools that stay are kept byte for byte.
    fn message(&self, json: &str) -> Option<String> {
        let mut message: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
        let mut result: BTreeMap<String, &RawValue> =
            serde_json::from_str(message.get("result")?.get()).ok()?;
        let mut tools: Vec<&RawValue> = serde_json::from_str(result.get("tools")?.get()).ok()?;
        let is_refused = |tool: &mut &RawValue| {
            serde_json::from_str(tool.get()).is_ok_and(|Tool { name }| {
                self.rules.iter().any(|rules| rules.decide(&name) == Effect::Deny)
            })
        };
        tools.extract_if(.., is_refused).last()?;
        let tools = to_raw_value(&tools).ok()?;
        result.insert("tools".to_owned(), &tools);
        let result = to_raw_value(&result).ok()?;
        message.insert("result".to_owned(), &result);
        serde_json::to_string(&message).ok()
    }
}

/// Cuts an event stream after each blank line. A line ends with CR, LF or both.
#[derive(Default)]
struct Events {
    searched: usize,
}

impl Events {
    fn next(&mut self, buffer: &mut BytesMut) -> Option<Bytes> {
        let is_blank = |pair: &[u8]| matches!(pair, b"\n\n" | b"\r\r" | b"\n\r");
        let Some(at) = buffer[self.searched..].windows(2).position(is_blank) else {
            self.searched = buffer.len().saturating_sub(1);
            return None;
        };
        let end = std::mem::take(&mut self.searched) + at + 2;
        let with_line_feed = end + usize::from(buffer[end - 1..].starts_with(b"\r\n"));
        Some(buffer.split_to(with_line_feed).freeze())
    }
}
