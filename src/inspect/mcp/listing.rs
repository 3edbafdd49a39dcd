//! Takes refused tools out of `tools/list` results, so that the model does not try them. This is
//! a courtesy: what it misses is still refused when called.

use std::{collections::BTreeMap, io, sync::Arc};

use bytes::{Bytes, BytesMut};
use futures_util::{TryStreamExt, stream};
use http::{HeaderMap, header};
use http_body_util::{BodyExt, Limited, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Body, Frame};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio_util::{
    codec::{Decoder, FramedRead},
    io::StreamReader,
};

use crate::policy::{Effect, NameRules};

/// For a JSON reply, and for one event.
const MAX_MESSAGE: usize = 16 << 20;

pub struct Filter(pub Vec<Arc<NameRules>>);

#[derive(Deserialize)]
struct Tool {
    name: String,
}

impl Filter {
    pub fn reply<B>(self, headers: &mut HeaderMap, body: B) -> UnsyncBoxBody<Bytes, io::Error>
    where
        B: Body<Data = Bytes, Error = io::Error> + Send + 'static,
    {
        let is_plain = !headers.contains_key(header::CONTENT_ENCODING) && !body.is_end_stream();
        let kind = headers
            .get(header::CONTENT_TYPE)
            .filter(|_| is_plain)
            .map(|kind| kind.as_bytes().to_ascii_lowercase());
        let filtered = match kind {
            Some(kind) if kind.starts_with(b"application/json") => {
                let whole = stream::once(async move {
                    let json = Limited::new(body, MAX_MESSAGE)
                        .collect()
                        .await
                        .map_err(io::Error::other)?
                        .to_bytes();
                    let filtered = str::from_utf8(&json).ok().and_then(|json| self.messages(json));
                    Ok(Frame::data(filtered.map_or(json, Bytes::from)))
                });
                StreamBody::new(whole).boxed_unsync()
            }
            Some(kind) if kind.starts_with(b"text/event-stream") => {
                let events =
                    FramedRead::new(StreamReader::new(body.into_data_stream()), Events::default());
                StreamBody::new(events.map_ok(move |event| {
                    Frame::data(self.event(&event).map_or(event, Bytes::from))
                }))
                .boxed_unsync()
            }
            _ => return body.boxed_unsync(),
        };
        headers.remove(header::CONTENT_LENGTH);
        filtered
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
                self.0.iter().any(|rules| rules.decide(&name) == Effect::Deny)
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

impl Decoder for Events {
    type Item = Bytes;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Bytes>> {
        let is_blank = |pair: &[u8]| matches!(pair, b"\n\n" | b"\r\r" | b"\n\r");
        let Some(at) = buffer[self.searched..].windows(2).position(is_blank) else {
            self.searched = buffer.len().saturating_sub(1);
            return if buffer.len() > MAX_MESSAGE {
                Err(io::Error::other("an MCP event is over 16 MiB"))
            } else {
                Ok(None)
            };
        };
        let end = std::mem::take(&mut self.searched) + at + 2;
        let with_line_feed = end + usize::from(buffer[end - 1..].starts_with(b"\r\n"));
        Ok(Some(buffer.split_to(with_line_feed).freeze()))
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Bytes>> {
        let event = self.decode(buffer)?;
        self.searched = 0;
        Ok(event.or_else(|| (!buffer.is_empty()).then(|| buffer.split().freeze())))
    }
}
