//! What a reply has shown so far of one call.

use serde_json::{Map, Value};

use super::counts::Counts;

/// The usual rule of thumb for English and for code.
pub const BYTES_PER_TOKEN: u64 = 4;
const MAX_FIELDS: usize = 64;

/// What a usage object says of the call.
#[derive(Clone, Copy, PartialEq)]
pub enum Report {
    /// The input, before any output.
    Opening,
    /// All so far. Gemini repeats it in each event.
    Running,
    Final,
}

#[derive(Default)]
pub struct Seen {
    /// As JSON spells them, with no quotes.
    pub model: Vec<u8>,
    pub service_tier: Vec<u8>,
    /// The latest value of each field, since a stream's counts are totals and may come apart.
    usage: Map<String, Value>,
    /// The latest running report, which is parsed only if no other follows.
    running: Vec<u8>,
    /// No output has come since the last final report.
    is_final: bool,
    /// The event that is being read has that report, so its text is in it.
    is_event_final: bool,
    /// Gemini has said why it stopped.
    pub has_stopped: bool,
    /// The event that said so has ended. Its counts come after the reason.
    has_last_counts: bool,
    pub has_begun: bool,
    text: Text,
    /// The Responses API streams text as `delta`, and then repeats it under other keys.
    deltas: Text,
}

#[derive(Default, Clone, Copy)]
struct Text {
    bytes: u64,
    pieces: u64,
}

impl Seen {
    pub fn report(&mut self, kind: Report, json: &[u8]) {
        if kind == Report::Running {
            return json.clone_into(&mut self.running);
        }
        let has_counts = self.merge(serde_json::from_slice(json).unwrap_or_default());
        if has_counts && kind == Report::Final {
            (self.is_final, self.is_event_final) = (true, true);
        }
    }

    /// Counts that came in the reply's head, which hold whatever becomes of its body.
    pub fn report_ahead(&mut self, usage: Map<String, Value>) {
        self.is_final = self.merge(usage);
        self.is_event_final = self.is_final;
    }

    /// Says whether it had any count. Look-alikes send zeros for what they do not know yet.
    fn merge(&mut self, usage: Map<String, Value>) -> bool {
        let has_counts = Counts::read(&usage).tokens.total() > 0;
        for (name, value) in usage {
            let has_room = self.usage.len() < MAX_FIELDS || self.usage.contains_key(&name);
            if has_room && !value.is_null() && value != 0 {
                self.usage.insert(name, value);
            }
        }
        has_counts
    }

    /// Notes more bytes of a string that the model wrote.
    pub fn text(&mut self, bytes: usize, is_new: bool, is_delta: bool) {
        let text = if is_delta { &mut self.deltas } else { &mut self.text };
        text.bytes += bytes as u64;
        text.pieces += u64::from(is_new);
        self.is_final &= self.is_event_final;
    }

    pub fn end_event(&mut self) {
        (self.is_event_final, self.has_last_counts) = (false, self.has_stopped);
    }

    /// Whether the provider's counts are all that there will be. `is_whole` is of the reply.
    pub fn is_final(&self, is_whole: bool) -> bool {
        self.is_final || (!self.running.is_empty() && (is_whole || self.has_last_counts))
    }

    /// About how many tokens of output have passed. No piece of a stream is less than one.
    pub fn output(&self) -> u64 {
        let Text { bytes, pieces } = if self.deltas.bytes > 0 { self.deltas } else { self.text };
        bytes.div_ceil(BYTES_PER_TOKEN).max(pieces)
    }

    pub fn model(&self) -> Option<String> {
        string(&self.model)
    }

    pub fn counts(mut self) -> Counts {
        self.merge(serde_json::from_slice(&self.running).unwrap_or_default());
        let counts = Counts::read(&self.usage);
        Counts { mode: counts.mode.or_else(|| string(&self.service_tier)), ..counts }
    }
}

fn string(spelt: &[u8]) -> Option<String> {
    let quoted = [b"\"", spelt, b"\""].concat();
    serde_json::from_slice(&quoted).ok().filter(|text: &String| !text.is_empty())
}
