//! The `llm` key of an entry, as it is written.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::{self, Api};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `api`, such as `{ api: anthropic }`")]
pub struct Llm {
    /// The provider's format. This alone turns counting on.
    pub api: Api,
}

impl Llm {
    pub fn mark(&self) -> policy::Llm {
        policy::Llm { api: self.api }
    }
}
