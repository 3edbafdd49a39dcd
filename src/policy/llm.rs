//! Marks an entry as a model provider's, so that its calls are counted.

use std::sync::Arc;

use super::Permit;

/// The format in which a provider takes calls and reports their tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    Anthropic,
    OpenAi,
    Gemini,
    Bedrock,
}

/// An entry's `llm`. Its `models` and `tools` are among the entry's name rules.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Llm {
    pub api: Api,
    /// Under a budget, a streamed chat is made to report its usage.
    pub asks_for_usage: bool,
    /// The provider's tools may not reach other hosts, unless `tools` rules say that they may.
    pub contains_tools: bool,
    pub(super) is_budgeted: bool,
}

impl Api {
    pub fn name(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::OpenAi => "openai",
            Self::Gemini => "gemini",
            Self::Bedrock => "bedrock",
        }
    }
}

impl Llm {
    pub fn new(api: Api, asks_for_usage: bool) -> Self {
        Self { api, asks_for_usage, contains_tools: false, is_budgeted: false }
    }

    /// Counting alone refuses nothing.
    pub(super) fn restricts(self) -> bool {
        self.contains_tools || self.is_budgeted
    }
}

impl<'p> Permit<'p> {
    /// The name under which the request's tokens are counted, if they are: the service of an
    /// `inject` entry with `llm`, or else the name of another entry with it.
    pub fn counted_as(&self) -> Option<&'p Arc<str>> {
        let rule = self.limits.iter().copied().find(|rule| rule.llm.is_some())?;
        let mut grants = self.destinations.iter().filter_map(|destination| destination.grant());
        let grant = grants.find(|grant| grant.inject.llm.is_some());
        Some(grant.map_or(&rule.name, |grant| &grant.credential.service))
    }

    /// Whether it is counted, or carries a key whose other requests to this host are.
    pub fn reaches_model_provider(&self) -> bool {
        let grants = self.destinations.iter().filter_map(|destination| destination.grant());
        let mut entries = grants.flat_map(|grant| &grant.credential.inject);
        self.counted_as().is_some()
            || entries.any(|entry| entry.llm.is_some() && entry.scope.host.matches(&self.target))
    }

    pub fn may_ask_for_usage(&self) -> bool {
        self.limits.iter().filter_map(|rule| rule.llm).all(|llm| llm.asks_for_usage)
    }
}

/// The one spelling of a tool's name, since Gemini takes two.
pub fn snake_case(name: &str) -> String {
    let (mut snake, mut previous) = (String::new(), ' ');
    for letter in name.chars() {
        snake.extend((letter.is_ascii_uppercase() && previous.is_ascii_lowercase()).then_some('_'));
        snake.push(letter.to_ascii_lowercase());
        previous = letter;
    }
    snake
}
