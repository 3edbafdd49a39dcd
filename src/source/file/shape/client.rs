//! An entry of `clients`, as it is written.

use schemars::JsonSchema;
use serde::Deserialize;

use super::present;

/// Who a gateway serves under this policy. An entry has one of the two keys.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `service_account` or `token_file`")]
pub struct Client {
    /// A Kubernetes service account, as namespace/name, which a projected token proves.
    #[serde(default, deserialize_with = "present")]
    pub service_account: Option<String>,
    /// A file that holds the client's token, by its path from this one.
    #[serde(default, deserialize_with = "present")]
    pub token_file: Option<String>,
}
