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
}
