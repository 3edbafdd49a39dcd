//! A credential's `login`, as it is written.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::Deserialize;

use super::OneOrMore;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `token_url`")]
#[schemars(rename = "Login")]
pub struct Written {
    /// Where the client trades its code for tokens, and refreshes them.
    pub token_url: String,
    /// The loopback port to which the browser returns. It is published while there is no sign-in.
    pub callback_port: Option<NonZeroU16>,
    /// Services whose keys, if one is found, are used in place of a sign-in.
    pub unless: Option<OneOrMore>,
    /// The client's own record of a sign-in, which is written in a private home.
    pub file: Option<WrittenFile>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `path` and `text`")]
#[schemars(rename = "LoginFile")]
pub struct WrittenFile {
    /// Under the home folder, such as ~/.coder/auth.json.
    pub path: String,
    /// With {{access_token}}, {{refresh_token}}, {{id_token}}, {{expires_at}}, {{scopes}}, {{now}} and {{claim.NAME}}.
    pub text: String,
}
