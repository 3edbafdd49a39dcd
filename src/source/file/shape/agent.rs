//! The `agent` block, as it is written.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{HostOr, RuleEntry, Text, Unread};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `command`")]
#[schemars(rename = "Agent")]
pub struct Block {
    /// The program and its arguments.
    pub command: Vec<Text>,
    /// The command that installs it, to be shown when it is missing.
    pub install: Option<String>,
    /// How to sign in, to be shown when no key is found.
    pub sign_in: Option<String>,
    /// Files in the private home, which are brought up to date at each start.
    #[serde(default)]
    pub seed: Vec<Seed>,
    /// Requests that it makes unasked. Unless a rule allows one, it is refused without a word.
    #[serde(default)]
    pub background: Vec<Unread<HostOr<RuleEntry>>>,
    /// What changes under --own-login.
    pub own_login: Option<OwnLoginBlock>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `file`")]
pub struct Seed {
    /// A path that starts with `~/`.
    pub file: String,
    /// Only if the sandbox is given this variable.
    #[serde(rename = "if")]
    pub needs: Option<String>,
    /// Settings for a .json or .toml file. ${NAME} is PWD, HOME or a variable that standin sets.
    pub set: Option<Map<String, Value>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `terms` and `allow`")]
#[schemars(rename = "OwnLogin")]
pub struct OwnLoginBlock {
    /// The address of the provider's terms.
    pub terms: String,
    /// How to sign in, to be shown at the start.
    pub how: Option<String>,
    /// The services whose credentials are left out.
    #[serde(default)]
    pub instead_of: Vec<String>,
    /// What the sign-in and its token need to reach.
    pub allow: Vec<Unread<HostOr<RuleEntry>>>,
    #[serde(default)]
    pub deny: Vec<Unread<HostOr<RuleEntry>>>,
    #[serde(default)]
    pub seed: Vec<Seed>,
    #[serde(default)]
    pub sandbox_env: BTreeMap<String, Text>,
}
