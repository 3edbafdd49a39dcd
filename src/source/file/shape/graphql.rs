//! The `graphql` key of an entry, as it is written.

use schemars::JsonSchema;
use serde::Deserialize;

use super::present;
use crate::policy::{Branches, Repositories};

/// Top-level fields, as query.NAME, mutation.NAME or subscription.NAME, in which `*` is any run of
/// characters. One that matches none is refused.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `allow`, `ask` or `deny`")]
pub struct Operations {
    #[serde(default)]
    pub allow: Vec<String>,
    #[serde(default)]
    pub ask: Vec<String>,
    #[serde(default)]
    pub deny: Vec<String>,
    /// Apply these rules only under --read-only, and otherwise read no request.
    #[serde(default)]
    pub for_read_only: bool,
    #[serde(default, deserialize_with = "present")]
    pub repositories: Option<Repositories>,
    #[serde(default, deserialize_with = "present")]
    pub branches: Option<Branches>,
}
