//! The `llm` key of an entry and the `budget` of a file, as they are written.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Names, present};
use crate::policy::{self, Api, Period};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `api`, such as `{ api: anthropic }`")]
pub struct Llm {
    /// The provider's format. This alone turns counting on.
    pub api: Api,
    /// Which models may be called.
    #[serde(default, deserialize_with = "present")]
    pub models: Option<Names>,
    /// Which of the provider's own tools may be used, such as `web_fetch` and `mcp`.
    #[serde(default, deserialize_with = "present")]
    pub tools: Option<Names>,
    /// Under a budget, `stream_options` is added to a streamed chat. Set this to false for a
    /// provider that refuses that key and reports usage without it.
    pub ask_for_usage: Option<bool>,
}

impl Llm {
    pub fn mark(&self) -> policy::Llm {
        policy::Llm::new(self.api, self.ask_for_usage.unwrap_or(true))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `usd` or `tokens`, such as `{ usd: 20 }`")]
pub struct Budget {
    /// US dollars, by the estimated prices.
    #[serde(default, deserialize_with = "present")]
    pub usd: Option<f64>,
    /// All that the provider counts, in and out.
    #[serde(default, deserialize_with = "present")]
    pub tokens: Option<f64>,
    /// Starts anew with each of these, in UTC. Without it, the budget is for the proxy's life.
    #[serde(default, deserialize_with = "present")]
    pub per: Option<Period>,
}
