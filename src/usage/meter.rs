//! Counts a model call, and tells what it used however it ends: dropping a meter settles it.

use std::{io, time::Instant};

use bytes::Bytes;
use http::{HeaderMap, header::CONTENT_TYPE, response::Parts};
use serde_json::{Map, Value};

use super::{
    Prices, Usage, catalog,
    framing::Framing,
    is_model_call, model_in_path,
    seen::{BYTES_PER_TOKEN, Seen},
    skim::Skimmer,
    websocket::Frames,
};
use crate::http::pipeline::Stage;

/// Where Bedrock's Invoke gives the counts of a reply that is not streamed, and their usual names.
const COUNT_HEADERS: [(&str, &str); 4] = [
    ("x-amzn-bedrock-input-token-count", "inputTokenCount"),
    ("x-amzn-bedrock-output-token-count", "outputTokenCount"),
    ("x-amzn-bedrock-cache-read-input-token-count", "cacheReadInputTokenCount"),
    ("x-amzn-bedrock-cache-write-input-token-count", "cacheWriteInputTokenCount"),
];

/// What the request says, for where the reply does not.
#[derive(Default)]
pub struct Asked {
    pub model: Option<String>,
    /// Tokens. With 0, they are guessed from the bytes that were sent.
    pub input: u64,
    /// The least output that is charged if the reply breaks off or shows none.
    pub unseen_output: u64,
    /// Likewise for each second that it ran, up to `most_output`, since reasoning can be hidden.
    pub unseen_per_second: u64,
    pub most_output: u64,
}

type Listener = Box<dyn FnMut(&Usage) + Send>;

pub struct Meter {
    host: Box<str>,
    prices: Prices,
    asked: Asked,
    /// It costs tokens even if the reply does not say so.
    is_call: bool,
    /// Bedrock's prices go by the name in the path, which has the region.
    is_named_by_path: bool,
    bytes_sent: Box<dyn Fn() -> u64 + Send>,
    /// Those of them that belong to earlier calls on a WebSocket.
    bytes_settled: u64,
    listeners: Vec<Listener>,
    is_owing: bool,
    sent_at: Instant,
    framing: Framing,
    skimmer: Skimmer,
}

impl Meter {
    pub fn new(
        host: &str,
        path: &str,
        prices: Prices,
        bytes_sent: impl Fn() -> u64 + Send + 'static,
    ) -> Self {
        let model = model_in_path(path);
        Self {
            host: host.into(),
            prices,
            is_call: is_model_call(path),
            is_named_by_path: model.is_some() && path.contains("/model/"),
            asked: Asked { model, ..Asked::default() },
            bytes_sent: Box::new(bytes_sent),
            bytes_settled: 0,
            listeners: Vec::new(),
            is_owing: false,
            sent_at: Instant::now(),
            framing: Framing::Unknown,
            skimmer: Skimmer::default(),
        }
    }

    /// Says that this is a model call, and what its request holds.
    pub fn expect(&mut self, asked: Asked) {
        self.asked = Asked { model: asked.model.or(self.asked.model.take()), ..asked };
        self.is_call = true;
    }

    /// `listener` hears of each call once, before the reply's last bytes go on. If nothing is owed,
    /// it is only dropped.
    pub fn on_usage(&mut self, listener: impl FnMut(&Usage) + Send + 'static) {
        self.listeners.push(Box::new(listener));
    }

    /// From now on the provider may be at work, whether or not the client waits for it.
    pub fn sending(&mut self) {
        (self.is_owing, self.sent_at) = (true, Instant::now());
    }

    /// No reply will come. A provider that got the request may have read it.
    pub fn unanswered(&mut self, may_have_arrived: bool) {
        self.is_owing = may_have_arrived;
        (self.asked.unseen_output, self.asked.most_output) = (0, 0);
    }

    pub fn into_socket(mut self) -> SocketMeter {
        self.is_owing = false;
        SocketMeter { meter: self, frames: Frames::default() }
    }

    fn settle(&mut self, is_whole: bool) {
        let seen = std::mem::take(&mut self.skimmer.seen);
        if std::mem::take(&mut self.is_owing)
            && let Some(usage) = self.usage(seen, is_whole)
        {
            self.listeners.iter_mut().for_each(|listener| listener(&usage));
        }
        self.bytes_settled = (self.bytes_sent)();
    }

    fn usage(&self, seen: Seen, is_whole: bool) -> Option<Usage> {
        let (is_final, shown) = (seen.is_final(is_whole), seen.output());
        let named = seen.model().filter(|_| !self.is_named_by_path);
        let mut counts = seen.counts();
        let tokens = &mut counts.tokens;
        if tokens.total() == 0 && !self.is_call {
            return None;
        }
        let is_estimate = !is_final || tokens.total() == 0;
        if is_estimate {
            if tokens.all_input() == 0 {
                let sent = ((self.bytes_sent)() - self.bytes_settled).div_ceil(BYTES_PER_TOKEN);
                tokens.input = if self.asked.input > 0 { self.asked.input } else { sent };
            }
            let unseen = if is_whole && shown > 0 { 0 } else { self.unseen_output() };
            tokens.output = tokens.output.max(shown).max(unseen);
        }
        let models = || named.iter().chain(&self.asked.model);
        let own = models().find_map(|model| self.prices.of(model));
        let usd = (own.map(|price| price.cost_of(&counts)))
            .or(counts.charged.filter(|_| !is_estimate))
            .or_else(|| {
                let price = models().find_map(|model| catalog::price(&self.host, model))?;
                Some(price.cost_of(&counts))
            });
        let (model, tokens) = (models().next().cloned(), counts.tokens);
        (tokens.total() > 0).then_some(Usage { model, tokens, usd, is_estimate })
    }

    fn unseen_output(&self) -> u64 {
        let Asked { unseen_output, unseen_per_second, most_output, .. } = self.asked;
        let by_time = self.sent_at.elapsed().as_secs_f64() * unseen_per_second as f64;
        unseen_output.max(most_output.min(by_time as u64))
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.settle(false);
    }
}

/// It goes first, so that no other stage hides the usage from it.
impl Stage for Meter {
    fn head(&mut self, head: &mut Parts) {
        // Any other reply may be text that the sandbox chose, such as a transcript.
        self.is_owing = head.status.is_success() && (self.is_call || has_events(&head.headers));
        let count = |(header, name): &(&str, &str)| {
            let count: u64 = head.headers.get(*header)?.to_str().ok()?.parse().ok()?;
            Some((name.to_string(), Value::from(count)))
        };
        let usage: Map<_, _> = COUNT_HEADERS.iter().filter_map(count).collect();
        if !usage.is_empty() {
            self.skimmer.seen.report_ahead(usage);
        }
    }

    fn wants_body(&self) -> bool {
        self.is_owing
    }

    fn push(&mut self, piece: Bytes) -> io::Result<Bytes> {
        self.framing.push(&piece, &mut self.skimmer);
        Ok(piece)
    }

    fn finish(&mut self) -> io::Result<Bytes> {
        self.settle(true);
        self.listeners.clear();
        Ok(Bytes::new())
    }

    fn keeps_length(&self) -> bool {
        true
    }

    fn has_changed(&self) -> bool {
        false
    }

    fn only_watches(&self) -> bool {
        true
    }
}

fn has_events(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    kind.is_none_or(|kind| ["json", "event"].iter().any(|word| kind.contains(word)))
}

/// Counts each of the calls that a WebSocket carries.
pub struct SocketMeter {
    meter: Meter,
    frames: Frames,
}

impl SocketMeter {
    /// Takes the next bytes that the server sent.
    pub fn push(&mut self, mut bytes: &[u8]) {
        let Self { meter, frames } = self;
        while frames.read(&mut bytes, &mut meter.skimmer) {
            if meter.skimmer.seen.is_final(true) {
                meter.is_owing = true;
                meter.settle(true);
            }
        }
        // A call that is under way when the connection ends is charged an estimate.
        meter.is_owing = meter.skimmer.seen.has_begun;
        meter.is_call |= meter.is_owing;
    }
}
