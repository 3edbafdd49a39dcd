//! The policy file as it is written. The doc comments here become the JSON Schema's descriptions.

pub mod access;
pub mod agent;
pub mod client;
pub mod forge;
pub mod graphql;
pub mod llm;
pub mod login;
pub mod price;

use std::{borrow::Cow, collections::BTreeMap, marker::PhantomData};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de::Error};
use serde_yaml::Value;

use crate::policy::{Foreign, OAuthGrant};

/// A standin policy. `deny` beats `ask` beats `allow`, and what matches none is refused.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a map with keys such as `allow` and `credentials`"
)]
#[schemars(title = "standin policy")]
pub struct File {
    /// The version of this format, which is 1.
    pub version: Option<Text>,
    /// Makes the file a tenant of `standin gateway`: the clients that it serves under this policy.
    pub clients: Option<Vec<Unread<client::Client>>>,
    /// Built-in policies by name, and files by their path from this one.
    pub include: Option<Vec<String>>,
    /// What may pass. A host with no port means ports 443 and 80.
    pub allow: Option<Vec<Unread<HostOr<RuleEntry>>>>,
    /// What waits for a person's approval.
    pub ask: Option<Vec<Unread<HostOr<RuleEntry>>>>,
    /// What is refused, whatever else allows it. A host with no port means every port.
    pub deny: Option<Vec<Unread<HostOr<RuleEntry>>>>,
    /// Non-public addresses or CIDRs to which allowed hosts may lead.
    pub allow_private: Option<Vec<String>>,
    /// Variables for the sandbox. Never put a secret here.
    pub sandbox_env: Option<BTreeMap<String, Text>>,
    /// What the sandbox can write, and what it sees of the home folder.
    pub files: Option<access::Files>,
    /// Secrets, and where each may be sent.
    pub credentials: Option<Vec<Unread<Credential>>>,
    /// The most that model calls may use.
    #[serde(deserialize_with = "present")]
    pub budget: Option<llm::Budget>,
    /// The prices of models, by names in which `*` is any run of characters. They stand before the
    /// built-in ones.
    pub prices: Option<BTreeMap<String, Unread<price::Entry>>>,
    /// Makes the file a profile, which `standin agent` can run.
    pub agent: Option<Unread<agent::Block>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a host, or a map with `host`")]
#[schemars(rename = "Entry")]
pub struct RuleEntry {
    /// A name, pattern, address or CIDR, with an optional port.
    pub host: String,
    /// Only these methods. WRITE is all but GET, HEAD and OPTIONS.
    #[serde(default, deserialize_with = "present")]
    pub methods: Option<Vec<String>>,
    /// Only these paths. `*` stays inside a segment and `**` spans them.
    #[serde(default, deserialize_with = "present")]
    pub paths: Option<Vec<String>>,
    /// The entry's name in logs and metrics.
    pub id: Option<Text>,
    /// Pass connections unopened, for what is not HTTP or pins its certificate.
    #[serde(default)]
    pub tunnel: bool,
    /// Let it pass under --read-only.
    #[serde(default)]
    pub safe: bool,
    /// At most this many requests, such as `60/min`.
    pub rate: Option<Text>,
    /// Which MCP tools may be called.
    #[serde(default, deserialize_with = "present")]
    pub mcp: Option<Names>,
    /// Which GraphQL operations may run.
    #[serde(default, deserialize_with = "present")]
    pub graphql: Option<graphql::Operations>,
    /// Which git refs may be pushed.
    #[serde(default, deserialize_with = "present")]
    pub push: Option<forge::Push>,
    /// Marks a model provider: its tokens are counted, and its models and tools can be limited.
    #[serde(default, deserialize_with = "present")]
    pub llm: Option<llm::Llm>,
}

/// Tool names, in which `*` is any run of characters. A tool that matches none is refused.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `allow`, `ask` or `deny`")]
#[schemars(rename = "Tools")]
pub struct Names {
    #[serde(default)]
    pub allow: Vec<String>,
    #[serde(default)]
    pub ask: Vec<String>,
    #[serde(default)]
    pub deny: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `service`, `env` and `inject`")]
pub struct Credential {
    /// Its name in logs, metrics and the keychain.
    pub service: String,
    /// The sandbox's variables, which get the placeholder.
    pub env: Option<OneOrMore>,
    /// Where the secret is. Without this: the variable, the file in NAME_FILE, or the keychain.
    pub from: Option<Unread<From>>,
    /// Start without it if the secret is missing.
    #[serde(default)]
    pub optional: bool,
    /// Opens the placeholder, for clients that check what a key looks like.
    #[serde(default)]
    pub prefix: String,
    /// What becomes of any other key, for every entry of `inject`.
    pub foreign: Option<Foreign>,
    /// Send the secret over plain HTTP too, for every entry of `inject`.
    pub insecure_http: Option<bool>,
    /// Where the secret may be sent. Each entry also allows what it names.
    pub inject: Vec<Unread<HostOr<Inject>>>,
    /// Send a token minted from the client secret or refresh token that the source gives.
    pub oauth: Option<OAuth>,
    /// Send an installation token minted from the private key that the source gives.
    pub github_app: Option<GithubApp>,
    /// Sign requests anew with the host's AWS keys.
    pub aws: Option<Aws>,
    /// Let the client sign in by OAuth, and keep the tokens outside the sandbox.
    pub login: Option<login::Written>,
    /// How --repo and --push limit this token.
    pub forge: Option<forge::Forge>,
}

/// One of `env`, `file`, `command` and `keyring`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct From {
    /// A variable of standin's own.
    pub env: Option<String>,
    /// A file, which is read again when it changes.
    pub file: Option<String>,
    /// A program and its arguments. It prints the secret.
    pub command: Option<Vec<Text>>,
    /// How long the command's answer is kept, such as `55m`.
    pub refresh: Option<Text>,
    /// An entry of the OS keychain.
    pub keyring: Option<Keyring>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `service` and `account`")]
pub struct Keyring {
    pub service: String,
    pub account: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a host, or a map with `host`")]
pub struct Inject {
    /// A name or pattern. With no port it means 443.
    pub host: String,
    /// Only these methods.
    #[serde(default, deserialize_with = "present")]
    pub methods: Option<Vec<String>>,
    /// Only these paths.
    #[serde(default, deserialize_with = "present")]
    pub paths: Option<Vec<String>>,
    /// The entry's name in logs and metrics.
    pub id: Option<Text>,
    /// Let it pass under --read-only.
    #[serde(default)]
    pub safe: bool,
    /// A header in which the placeholder is swapped, as it always is in Authorization.
    pub header: Option<String>,
    /// The header's value, with %s for the secret.
    pub format: Option<String>,
    /// Add the header as Basic, with this user.
    pub username: Option<String>,
    /// A query parameter in which the placeholder is swapped.
    pub query: Option<String>,
    /// A top-level field of a JSON or form body in which the placeholder is swapped.
    pub field: Option<String>,
    /// The path's first segment, with %s for the secret, such as bot%s.
    pub segment: Option<String>,
    /// Add the header when the client sent none.
    #[serde(default)]
    pub always: bool,
    /// Set up git in the sandbox to send the placeholder, as this user.
    pub git: Option<String>,
    /// What becomes of any other key.
    pub foreign: Option<Foreign>,
    /// Send the secret over plain HTTP too.
    pub insecure_http: Option<bool>,
    /// Which MCP tools may be called.
    #[serde(default, deserialize_with = "present")]
    pub mcp: Option<Names>,
    /// Which GraphQL operations may run.
    #[serde(default, deserialize_with = "present")]
    pub graphql: Option<graphql::Operations>,
    /// Which git refs may be pushed.
    #[serde(default, deserialize_with = "present")]
    pub push: Option<forge::Push>,
    /// Marks a model provider: its tokens are counted, and its models and tools can be limited.
    #[serde(default, deserialize_with = "present")]
    pub llm: Option<llm::Llm>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `token_url`, `client_id` and `grant`")]
pub struct OAuth {
    pub token_url: String,
    pub client_id: Text,
    pub grant: OAuthGrant,
    pub scopes: Option<OneOrMore>,
    /// With `grant: refresh_token`, where the client's secret is, if it has one.
    pub client_secret: Option<Unread<From>>,
    /// The API that the token is for, as Auth0 asks for it.
    pub audience: Option<Text>,
    /// The URL of the API that the token is for, as MCP servers ask for it.
    pub resource: Option<OneOrMore>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `app_id` and `installation_id`")]
pub struct GithubApp {
    pub app_id: Text,
    pub installation_id: Text,
    /// Limit the token to these repositories, named without their owner.
    #[serde(default, deserialize_with = "present")]
    pub repositories: Option<Vec<String>>,
    /// Limit the token to these permissions, such as `contents: read`.
    #[serde(default, deserialize_with = "present")]
    pub permissions: Option<BTreeMap<String, String>>,
    /// For GitHub Enterprise Server: https://HOST/api/v3.
    pub api_url: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `services`")]
pub struct Aws {
    /// The signing names of the services that may be called, such as `bedrock` and `s3`.
    pub services: Vec<String>,
    /// Take the keys from this profile of the AWS CLI, instead of the standard variables.
    pub profile: Option<String>,
}

/// A key with nothing after it is an empty limit, which is an error. Read as absent, it would be
/// no limit at all.
pub fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

/// A `T` that is read later, so that a mistake in it hides no other.
#[derive(Deserialize)]
#[serde(transparent, bound = "")]
pub struct Unread<T>(pub Value, #[serde(skip)] PhantomData<T>);

impl<T: JsonSchema> JsonSchema for Unread<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// A `T`, or just its `host`.
pub struct HostOr<T>(PhantomData<T>);

impl<T> Unread<HostOr<T>> {
    pub fn into_map(self) -> Value {
        match self.0 {
            host @ Value::String(_) => {
                Value::Mapping([("host".into(), host)].into_iter().collect())
            }
            other => other,
        }
    }
}

impl<T: JsonSchema> JsonSchema for HostOr<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("HostOr{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "string" }, generator.subschema_for::<T>()] })
    }
}

/// Text that YAML may have taken for a whole number or a truth value.
#[derive(JsonSchema)]
#[schemars(inline, extend("type" = ["string", "integer", "boolean"]))]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            Value::String(text) => Ok(Self(text)),
            Value::Bool(truth) => Ok(Self(truth.to_string())),
            Value::Number(number) if !number.is_f64() => Ok(Self(number.to_string())),
            _ => Err(Error::custom("expected text: put quotes around the value")),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a name, or a list of names")]
pub enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl OneOrMore {
    pub fn into_list(this: Option<Self>) -> Vec<String> {
        let list = match this {
            Some(Self::One(one)) => vec![one],
            Some(Self::More(more)) => more,
            None => Vec::new(),
        };
        list.iter().map(|item| item.trim().to_owned()).collect()
    }
}
