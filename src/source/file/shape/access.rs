//! The `files` block, as it is written.

use schemars::JsonSchema;
use serde::Deserialize;

use super::present;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `home`, `write` or `read`")]
pub struct Files {
    /// With `private`, the sandbox has a home folder of its own, which is kept for the project.
    #[serde(default, deserialize_with = "present")]
    pub home: Option<Home>,
    /// The only paths that can be written, apart from temporary folders. `.` is the working folder.
    #[serde(default, deserialize_with = "present")]
    pub write: Option<Vec<String>>,
    /// Paths that the private home shows, read-only, if they exist.
    #[serde(default)]
    pub read: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Home {
    Private,
}
