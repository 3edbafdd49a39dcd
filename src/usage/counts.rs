//! Reads a provider's usage object. The names of its fields say whose format it is, so a host that
//! serves several formats needs no setting.

use serde_json::{Map, Value};

use super::{Tokens, Usd};

/// Counts of all the input, cached or not.
const WHOLE_INPUT: [&str; 3] = ["prompt_tokens", "promptTokenCount", "inputTokens.total"];
/// These leave out the cache, unless its count has a name from `READ_WITHIN` or `WRITE_WITHIN`.
const INPUT: [&str; 3] = ["input_tokens", "inputTokens", "inputTokenCount"];
const READ_WITHIN: [&str; 8] = [
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "input_token_details.cached_tokens",
    "prompt_cache_hit_tokens",
    "cached_tokens",
    "cachedContentTokenCount",
    "cachedInputTokens",
    "inputTokens.cacheRead",
];
const WRITE_WITHIN: [&str; 3] = [
    "prompt_tokens_details.cache_write_tokens",
    "input_tokens_details.cache_write_tokens",
    "inputTokens.cacheWrite",
];
const READ: [&str; 3] =
    ["cache_read_input_tokens", "cacheReadInputTokens", "cacheReadInputTokenCount"];
const WRITE: [&str; 3] =
    ["cache_creation_input_tokens", "cacheWriteInputTokens", "cacheWriteInputTokenCount"];
const OUTPUT: [&str; 7] = [
    "completion_tokens",
    "output_tokens",
    "outputTokens",
    "outputTokens.total",
    "outputTokenCount",
    "candidatesTokenCount",
    "responseTokenCount",
];
/// Far above any real count, and so low that no sum overflows.
const MAX_COUNT: u64 = 1 << 40;

#[derive(Default)]
pub struct Counts {
    pub tokens: Tokens,
    /// Those of `tokens.cache_write` that are kept for an hour.
    pub cache_write_1h: u64,
    pub searches: u64,
    /// The speed or service tier.
    pub mode: Option<String>,
    /// What a router says that it charged.
    pub charged: Option<Usd>,
}

impl Counts {
    pub fn read(usage: &Map<String, Value>) -> Self {
        let mut tokens = tokens(usage);
        // Anthropic's top-level counts leave out a step that compacted the conversation.
        let steps = usage.get("iterations").and_then(Value::as_array).into_iter().flatten();
        let steps = steps.filter_map(Value::as_object).map(self::tokens).reduce(|a, b| Tokens {
            input: a.input + b.input,
            output: a.output + b.output,
            cache_read: a.cache_read + b.cache_read,
            cache_write: a.cache_write + b.cache_write,
        });
        tokens = steps.filter(|steps| steps.total() > tokens.total()).unwrap_or(tokens);

        let text = |name| field(usage, name)?.as_str().filter(|text| *text != "standard");
        let dollars = |name| field(usage, name)?.as_f64().filter(|dollars| *dollars > 0.0);
        // With the user's own key at OpenRouter, `cost` is only its fee.
        let charged = match usage.get("is_byok") {
            Some(Value::Bool(true)) => dollars("cost_details.upstream_inference_cost")
                .map(|upstream| upstream + dollars("cost").unwrap_or(0.0)),
            _ => dollars("cost"),
        };
        let for_an_hour = count(usage, &["cache_creation.ephemeral_1h_input_tokens"]);
        Self {
            tokens,
            cache_write_1h: for_an_hour.unwrap_or(0).min(tokens.cache_write),
            searches: count(usage, &["server_tool_use.web_search_requests"]).unwrap_or(0),
            mode: text("speed").or(text("service_tier")).map(str::to_owned),
            charged: charged.map(Usd::from_dollars),
        }
    }
}

fn tokens(usage: &Map<String, Value>) -> Tokens {
    let count = |names: &[&str]| count(usage, names);
    let (whole, read, write) = (count(&WHOLE_INPUT), count(&READ_WITHIN), count(&WRITE_WITHIN));
    let cache_read = read.or(count(&READ)).unwrap_or(0);
    let cache_write = write.or(count(&WRITE)).unwrap_or(0);
    let within = if whole.or(read).or(write).is_some() { cache_read + cache_write } else { 0 };
    let input = whole.or(count(&INPUT));
    let mut tokens = Tokens {
        input: input.unwrap_or(0).saturating_sub(within)
            + count(&["toolUsePromptTokenCount"]).unwrap_or(0),
        output: count(&OUTPUT).unwrap_or(0) + count(&["thoughtsTokenCount"]).unwrap_or(0),
        cache_read,
        cache_write,
    };
    // xAI and others leave reasoning out of the output, and some embeddings give only a total.
    let untold = count(&["total_tokens"]).unwrap_or(0).saturating_sub(tokens.total());
    *(if input.is_some() { &mut tokens.output } else { &mut tokens.input }) += untold;
    tokens
}

fn count(usage: &Map<String, Value>, names: &[&str]) -> Option<u64> {
    let number = names.iter().find_map(|name| field(usage, name)?.as_f64())?;
    Some((number as u64).min(MAX_COUNT))
}

fn field<'a>(usage: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    match name.split_once('.') {
        Some((outer, inner)) => usage.get(outer)?.get(inner),
        None => usage.get(name),
    }
}
