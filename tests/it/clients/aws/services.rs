//! As much of Bedrock and S3 as the tests call.

use std::collections::BTreeMap;

use base64::prelude::*;
use http::Response;

use super::sigv4::{decode, encode, parameters};
use crate::{
    clients::typed,
    harness::{Body, Feed, Seen, body, data, fed_body},
};

#[derive(Default)]
pub struct Services {
    objects: BTreeMap<String, Vec<u8>>,
    parts: BTreeMap<u32, Vec<u8>>,
    /// A streamed reply, whose end waits for the next model call.
    held: Option<Feed>,
}

impl Services {
    pub fn answer(&mut self, seen: &Seen) -> Response<Body> {
        if seen.uri.path().starts_with("/model/") { self.bedrock(seen) } else { self.s3(seen) }
    }

    fn bedrock(&mut self, seen: &Seen) -> Response<Body> {
        if let Some(feed) = self.held.take() {
            feed.try_send(data(event("second"))).unwrap();
        }
        if seen.uri.path().ends_with("/invoke") {
            return typed("application/json", body(seen.body.clone()));
        }
        let (feed, stream) = fed_body();
        self.held.insert(feed).try_send(data(event("first"))).unwrap();
        typed("application/vnd.amazon.eventstream", stream)
    }

    fn s3(&mut self, seen: &Seen) -> Response<Body> {
        let (key, query) = (decode(&seen.uri.path()[1..]), BTreeMap::from_iter(parameters(seen)));
        let result = |xml: &str| format!("<Result>{xml}</Result>").into_bytes();
        let content = match seen.method.as_str() {
            "PUT" => {
                match query.get("partNumber") {
                    Some(number) => self.parts.insert(number.parse().unwrap(), payload(seen)),
                    None => self.objects.insert(key, payload(seen)),
                };
                Vec::new()
            }
            "POST" if query.contains_key("uploads") => result("<UploadId>a+b/c=</UploadId>"),
            "POST" => {
                let parts: Vec<_> = std::mem::take(&mut self.parts).into_values().collect();
                self.objects.insert(key, parts.concat());
                result("")
            }
            _ if key.is_empty() => {
                let keys = self.objects.keys().filter(|key| key.starts_with(&query["prefix"]));
                let listed =
                    keys.map(|key| format!("<Contents><Key>{}</Key></Contents>", encode(key)));
                result(&format!("<EncodingType>url</EncodingType>{}", listed.collect::<String>()))
            }
            _ => self.objects[&key].clone(),
        };
        Response::builder().header("etag", "\"tag\"").body(body(content)).unwrap()
    }
}

/// The content of an upload, which the SDKs frame in chunks of their own.
fn payload(seen: &Seen) -> Vec<u8> {
    if seen.header("content-encoding") != Some("aws-chunked") {
        return seen.body.to_vec();
    }
    let (mut content, mut rest) = (Vec::new(), &seen.body[..]);
    while let (start, size @ 1..) = httparse::parse_chunk_size(rest).unwrap().unwrap() {
        let (chunk, after) = rest[start..].split_at(size as usize);
        content.extend_from_slice(chunk);
        rest = &after[2..];
    }
    content
}

/// One message of an AWS event stream.
fn event(text: &str) -> Vec<u8> {
    const STRING: u8 = 7;
    let mut headers = Vec::new();
    for (name, value) in [(":message-type", "event"), (":event-type", "chunk")] {
        let lengths = ([name.len() as u8], [STRING, 0, value.len() as u8]);
        headers.extend([&lengths.0, name.as_bytes(), &lengths.1, value.as_bytes()].concat());
    }
    let payload = format!(r#"{{"bytes":"{}"}}"#, BASE64_STANDARD.encode(text));
    let lengths = [16 + headers.len() + payload.len(), headers.len()];
    let prelude = with_crc32(lengths.map(|length| (length as u32).to_be_bytes()).concat());
    with_crc32([prelude, headers, payload.into_bytes()].concat())
}

fn with_crc32(mut bytes: Vec<u8>) -> Vec<u8> {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0xedb8_8320);
    let crc = bytes.iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), shift));
    bytes.extend((!crc).to_be_bytes());
    bytes
}
