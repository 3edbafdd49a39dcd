//! An entry of `prices`, as it is written.

use schemars::JsonSchema;
use serde::Deserialize;

/// US dollars for a million tokens.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as `{ input: 3, output: 15 }`")]
#[schemars(rename = "Price")]
pub struct Entry {
    pub input: Dollars,
    pub output: Dollars,
    /// For input that is read from the provider's cache. Without this, the price of `input`.
    pub cache_read: Option<Dollars>,
    /// For input that is written to it. Without this, the price of `input`.
    pub cache_write: Option<Dollars>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "serde_yaml::Value")]
#[schemars(with = "f64", inline)]
pub struct Dollars(pub f64);

impl TryFrom<serde_yaml::Value> for Dollars {
    type Error = &'static str;

    fn try_from(value: serde_yaml::Value) -> Result<Self, Self::Error> {
        let quoted = || value.as_str()?.trim().trim_start_matches('$').parse().ok();
        let dollars = value.as_f64().or_else(quoted).filter(|it| it.is_finite() && *it >= 0.0);
        dollars.map(Self).ok_or("write the US dollars for a million tokens, such as 3 or 0.25")
    }
}
