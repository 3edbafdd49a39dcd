//! The keys that limit what is done to a git repository.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{OneOrMore, Unread, present};
use crate::policy::{IdIn, Passes};

/// Full names of refs, such as `refs/heads/agent/**`. A ref that matches none is refused.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a map with `allow`, `ask` or `deny`")]
pub struct Push {
    pub allow: Vec<String>,
    pub ask: Vec<String>,
    pub deny: Vec<String>,
    /// Let a ref that may be pushed be deleted too.
    pub delete: bool,
    /// The push options that may be sent, such as `ci.skip`. A last `*` stands for any text.
    pub options: Vec<String>,
}

/// How --repo and --push limit this token. Without them it has no effect.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `remote` and `routes`")]
pub struct Forge {
    /// The host in the URL of a git remote.
    pub remote: String,
    /// The push options that may be sent. With this, they are limited under --repo alone too.
    #[serde(default, deserialize_with = "present")]
    pub push_options: Option<Vec<String>>,
    /// All that may be asked of the token's hosts. The first route that fits a request decides.
    pub routes: Vec<Routes>,
    /// More `inject` entries. One may have `when`: repo, push, no-repo or no-push. A list's item is
    /// repeated for each ${repo}, and for each pattern of --push as ${branch} or in full as ${ref}.
    #[serde(default)]
    pub inject: Vec<Unread<serde_json::Map<String, serde_json::Value>>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `host` and `requests`")]
pub struct Routes {
    /// A host of the credential's `inject`.
    pub host: String,
    /// What each path starts with, such as /repos/{owner/name}.
    pub under: Option<OneOrMore>,
    /// Methods and a path, such as `PUT,DELETE /contents/**`.
    pub requests: Vec<String>,
    /// When these may pass.
    #[serde(default)]
    pub passes: Passes,
    /// The ref that these move, ending in the field that names it, such as refs/heads/{branch}.
    pub moves: Option<String>,
    /// Fields that name a repository by its id.
    #[serde(default)]
    pub targets: Vec<String>,
    /// Fields in which the forge obeys a line such as /merge. Text with such a line is refused.
    #[serde(default)]
    pub commands: Vec<String>,
    /// The forge takes fields from a query or a form, as well as from JSON.
    #[serde(default)]
    pub forms: bool,
    /// Where the reply gives the repository's id.
    pub id_in: Option<IdIn>,
}
