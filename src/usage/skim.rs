//! Skims JSON as it streams, for the model's name, the usage and the length of the output.
//!
//! It follows strings and depth, and builds nothing. A key counts only at the top of an event or of
//! its envelope, where the provider alone writes: the model's text, a tool's arguments and what the
//! sandbox has echoed are all inside strings or deeper.

use memchr::memchr2;

use super::{
    MAX_NAME,
    seen::{Report, Seen},
};

const MAX_USAGE: usize = 64 << 10;

#[derive(Default, Clone, Copy, PartialEq)]
enum Key {
    /// The next string is not a key's value.
    #[default]
    None,
    Other,
    /// Envelopes: Anthropic's first event, and all that wrap a whole reply.
    Message,
    Response,
    Usage,
    RunningUsage,
    Model,
    ServiceTier,
    FinishReason,
    Delta,
    Text,
}

impl Key {
    fn named(name: &[u8]) -> Self {
        match name {
            b"message" => Self::Message,
            b"response" | b"x_groq" => Self::Response,
            b"usage" | b"amazon-bedrock-invocationMetrics" => Self::Usage,
            b"usageMetadata" => Self::RunningUsage,
            b"model" | b"modelVersion" | b"modelId" => Self::Model,
            b"service_tier" => Self::ServiceTier,
            b"finishReason" => Self::FinishReason,
            b"delta" => Self::Delta,
            b"text" | b"content" | b"thinking" | b"reasoning" | b"reasoning_content"
            | b"refusal" | b"partial_json" | b"arguments" | b"input" | b"generation"
            | b"completion" | b"outputText" => Self::Text,
            _ => Self::Other,
        }
    }
}

#[derive(Default)]
pub struct Skimmer {
    pub seen: Seen,
    at: Position,
    /// The start of a key or name that is being read.
    word: Vec<u8>,
    /// The start of a usage object that is being read.
    usage: Vec<u8>,
}

#[derive(Default)]
struct Position {
    /// An array around the events is not counted.
    depth: u64,
    /// The top-level key whose object this is inside.
    outer: Key,
    /// The key whose value comes next, and the string that will be that if a colon follows.
    key: Key,
    last_string: Key,
    is_in_string: bool,
    is_escaped: bool,
    has_text: bool,
    /// The usage object that this is inside, and the depth around it.
    report: Option<(Report, u64)>,
}

impl Skimmer {
    /// An event has ended, so that a broken one spoils no other.
    pub fn end_event(&mut self) {
        self.at = Position::default();
        self.seen.end_event();
    }

    pub fn push(&mut self, piece: &[u8]) {
        let (mut next, mut usage_start) = (0, 0);
        while let Some(&byte) = piece.get(next) {
            if self.at.is_in_string {
                next += self.string(&piece[next..]);
                continue;
            }
            next += 1;
            match byte {
                b'"' => {
                    (self.at.is_in_string, self.at.has_text) = (true, false);
                    self.word.clear();
                }
                b':' => self.at.key = self.at.last_string,
                b',' => self.at.key = Key::None,
                b'[' if self.at.depth == 0 => {}
                b'{' | b'[' => {
                    let key = std::mem::take(&mut self.at.key);
                    if self.open(if byte == b'{' { key } else { Key::Other }) {
                        usage_start = next - 1;
                    }
                }
                b'}' | b']' => self.close(&piece[usage_start..next]),
                _ => {}
            }
        }
        if self.at.report.is_some() {
            keep(&mut self.usage, &piece[usage_start..], MAX_USAGE);
        }
    }

    /// Says whether a usage object starts here.
    fn open(&mut self, key: Key) -> bool {
        let report = match key {
            Key::Usage if self.at.depth == 2 && self.at.outer == Key::Message => {
                Some(Report::Opening)
            }
            Key::Usage if self.level() == 1 => Some(Report::Final),
            Key::RunningUsage if self.level() == 1 => Some(Report::Running),
            _ => None,
        };
        if let Some(report) = report {
            self.at.report = Some((report, self.at.depth));
            self.usage.clear();
        }
        if self.at.depth == 1 {
            self.at.outer = key;
            self.seen.has_begun |= key == Key::Response;
        }
        self.at.depth += 1;
        report.is_some()
    }

    /// `rest_of_usage` matters only if this ends a usage object.
    fn close(&mut self, rest_of_usage: &[u8]) {
        (self.at.depth, self.at.key) = (self.at.depth.saturating_sub(1), Key::None);
        if let Some((report, _)) = self.at.report.take_if(|(_, depth)| *depth == self.at.depth) {
            keep(&mut self.usage, rest_of_usage, MAX_USAGE);
            self.seen.report(report, &self.usage);
        }
        if self.at.depth == 0 {
            self.end_event();
        }
    }

    /// The depth, with an envelope not counted.
    fn level(&self) -> u64 {
        let is_wrapped = self.at.depth > 1 && matches!(self.at.outer, Key::Message | Key::Response);
        self.at.depth - u64::from(is_wrapped)
    }

    /// Reads on in a string, and gives how many bytes it took.
    fn string(&mut self, rest: &[u8]) -> usize {
        let mut from = usize::from(std::mem::take(&mut self.at.is_escaped));
        let end = loop {
            match memchr2(b'"', b'\\', &rest[from..]).map(|found| from + found) {
                Some(quote) if rest[quote] == b'"' => break Some(quote),
                Some(escape) if escape + 1 < rest.len() => from = escape + 2,
                last => {
                    self.at.is_escaped = last.is_some();
                    break None;
                }
            }
        };
        let part = &rest[..end.unwrap_or(rest.len())];
        match self.at.key {
            Key::None if end.is_some() && self.word.is_empty() => {
                self.at.last_string = Key::named(part)
            }
            Key::None | Key::Model | Key::ServiceTier => {
                keep(&mut self.word, part, MAX_NAME);
                if end.is_some() {
                    self.end_word();
                }
            }
            key @ (Key::Text | Key::Delta) if !part.is_empty() => {
                let is_new = !std::mem::replace(&mut self.at.has_text, true);
                self.seen.text(part.len(), is_new, key == Key::Delta && self.at.depth == 1);
            }
            // In a candidate, in the list of them.
            Key::FinishReason if self.level() == 3 => self.seen.has_stopped = true,
            _ => {}
        }
        self.at.is_in_string = end.is_none();
        part.len() + usize::from(end.is_some())
    }

    fn end_word(&mut self) {
        match self.at.key {
            Key::None => self.at.last_string = Key::named(&self.word),
            // A name that was cut could end in part of a secret, which no search would find.
            _ if self.level() != 1 || !(1..MAX_NAME).contains(&self.word.len()) => {}
            Key::Model => self.seen.model.clone_from(&self.word),
            _ => self.seen.service_tier.clone_from(&self.word),
        }
    }
}

fn keep(kept: &mut Vec<u8>, more: &[u8], limit: usize) {
    kept.extend_from_slice(&more[..more.len().min(limit - kept.len())]);
}
