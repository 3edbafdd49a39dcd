//! How many tokens a call could use, and how many it is taken to have used if nobody says.

use super::{
    purpose::Endpoint,
    walk::{Checked, Object, Value},
};
use crate::usage::{Asked, Tokens};

/// What a provider adds to a prompt, such as how to call tools.
const MOST_ADDED: u64 = 4096;
/// The largest context, for input whose tokens the body's length does not bound.
const MOST_UNSEEN: u64 = 1 << 20;
/// The longest reply, where the request sets no limit.
const MOST_OUTPUT: u64 = 128 << 10;

const USUAL_BYTES_PER_TOKEN: u64 = 4;
const USUAL_ATTACHMENT: u64 = 1600;
const USUAL_STORED: u64 = 50_000;
const USUAL_OUTPUT: u64 = 4096;
/// Of reasoning, which a stream does not show.
const USUAL_OUTPUT_PER_SECOND: u64 = 100;

/// Keys whose text is a picture, a document or sound, or says where one is.
const ATTACHMENTS: [&str; 7] =
    ["bytes", "data", "filedata", "fileid", "fileuri", "imageurl", "url"];
/// Keys that bring in a conversation which the provider has stored.
const STORED: [&str; 4] = ["cachedcontent", "conversation", "previousresponseid", "prompt"];
/// Keys that ask for several replies.
const CHOICES: [&str; 3] = ["n", "bestof", "candidatecount"];

#[derive(Debug, Default)]
pub struct Size {
    limit_keys: Option<&'static [&'static str]>,
    pub(super) is_streamed: bool,
    bytes: u64,
    attachments: u64,
    attached_bytes: u64,
    has_stored_input: bool,
    has_unseen_input: bool,
    output_limit: Option<u64>,
    /// Beyond the first.
    more_replies: u64,
}

impl Size {
    pub(super) fn new(Endpoint { limit_keys, is_stream, .. }: Endpoint) -> Self {
        Self { limit_keys, is_streamed: is_stream, ..Self::default() }
    }

    /// No token of text is shorter than a byte.
    pub fn most(&self) -> Tokens {
        let unseen = if self.has_unseen_input { MOST_UNSEEN } else { 0 };
        let input = self.bytes - self.attached_bytes.min(self.bytes) + MOST_ADDED + unseen;
        Tokens { input, output: self.output(MOST_OUTPUT), ..Tokens::default() }
    }

    pub fn if_lost(&self) -> Tokens {
        let text = self.bytes.saturating_sub(self.attached_bytes).div_ceil(USUAL_BYTES_PER_TOKEN);
        let stored = if self.has_stored_input { USUAL_STORED } else { 0 };
        let input = text + self.attachments * USUAL_ATTACHMENT + stored;
        Tokens { input, output: self.output(USUAL_OUTPUT), ..Tokens::default() }
    }

    /// For a reply that ends before its usage. A provider stops a stream that nobody reads, but
    /// may finish any other reply.
    pub fn asked(&self, model: Option<String>) -> Asked {
        let Tokens { input, output, .. } = self.if_lost();
        Asked {
            model,
            input,
            unseen_output: if self.is_streamed { 0 } else { output },
            unseen_per_second: USUAL_OUTPUT_PER_SECOND.saturating_mul(self.replies()),
            most_output: self.most().output,
        }
    }

    fn output(&self, without_limit: u64) -> u64 {
        let each = self.limit_keys.map_or(0, |_| self.output_limit.unwrap_or(without_limit));
        each.min(MOST_UNSEEN).saturating_mul(self.replies())
    }

    fn replies(&self) -> u64 {
        self.more_replies.saturating_add(1)
    }

    pub(super) fn set_length(&mut self, bytes: usize) {
        self.bytes = bytes as u64;
    }

    pub(super) fn allow_for_unseen_input(&mut self) {
        self.has_unseen_input = true;
    }

    pub(super) fn add_text(&mut self, key: &str, text: &str) {
        if ATTACHMENTS.contains(&key) {
            self.attachments += 1;
            self.attached_bytes += text.len() as u64;
            self.has_unseen_input = true;
        }
    }

    pub(super) fn add_object(&mut self, path: &[String], object: &Object) -> Checked {
        if object.kind() == Some("item_reference") {
            self.has_unseen_input = true;
        }
        let is_settings = match path {
            [] => true,
            [key] => key == "generationconfig" || key == "inferenceconfig",
            _ => false,
        };
        if !is_settings {
            return Ok(());
        }
        // Gemini and Bedrock have their limits in camel case, and one level down.
        let is_here = |key: &&&str| key.contains('_') == path.is_empty();
        for key in self.limit_keys.unwrap_or_default().iter().filter(is_here) {
            let limit =
                if let Some(Value::Number(it)) = object.exact(key) { *it as u64 } else { 0 };
            self.output_limit = self.output_limit.max(Some(limit).filter(|limit| *limit > 0));
        }
        for value in CHOICES.iter().filter_map(|key| object.any(key)) {
            let Value::Number(count) = value else { return Err("its `n` is not a number") };
            self.multiply(*count as u64);
        }
        if path.is_empty() { self.add_top(object) } else { Ok(()) }
    }

    fn add_top(&mut self, top: &Object) -> Checked {
        let is_stored = |key: &&str| match top.any(key) {
            Some(value) if *key == "prompt" => *value == Value::Object,
            value => value.is_some(),
        };
        self.has_stored_input = STORED.iter().any(is_stored);
        self.has_unseen_input |= self.has_stored_input;
        if let Some(Value::List(prompts)) = top.any("prompt") {
            self.multiply(*prompts);
        }
        match (top.any("stream"), top.exact("stream")) {
            (None, _) => {}
            (_, Some(Value::Truth(is_streamed))) => self.is_streamed |= is_streamed,
            _ => return Err("its `stream` is not true or false, or is spelt in another way"),
        }
        Ok(())
    }

    fn multiply(&mut self, replies: u64) {
        self.more_replies = self.replies().saturating_mul(replies.max(1)) - 1;
    }
}
