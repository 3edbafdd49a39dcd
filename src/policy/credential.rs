//! What a policy says about a secret: where it comes from and where it may go. Never the secret.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use http::{HeaderName, header::AUTHORIZATION};
use url::Url;

use super::{Effect, Llm, Login, NameRules, Rule, Scope};

/// The key id, secret key and session token, as every AWS client reads them.
pub const AWS_VARIABLES: [&str; 3] =
    ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

#[derive(Debug, Clone)]
pub struct Credential {
    pub service: Arc<str>,
    /// The sandbox's variables, which get the placeholder.
    pub env: Vec<String>,
    pub source: SecretSource,
    pub kind: Kind,
    pub optional: bool,
    /// Opens the placeholder, for clients that check a key's look.
    pub prefix: String,
    pub inject: Vec<Inject>,
}

impl Credential {
    pub fn has_source_of(&self, other: &Self) -> bool {
        (&self.service, &self.source, &self.kind) == (&other.service, &other.source, &other.kind)
    }

    pub fn client_secret(&self) -> Option<&SecretSource> {
        match &self.kind {
            Kind::OAuth(oauth) => oauth.client_secret.as_ref(),
            _ => None,
        }
    }

    /// Whether there is any place to which its secret can be sent.
    pub fn is_usable(&self) -> bool {
        self.key_entries().any(|inject| inject.unavailable.is_none())
    }

    /// The `inject` entries, less a sign-in's token endpoint.
    pub fn key_entries(&self) -> impl Iterator<Item = &Inject> {
        self.inject.iter().filter(|inject| !inject.is_token_endpoint)
    }

    /// Has the secret count as missing. A token endpoint stays, to refuse its callers with a reason.
    pub fn withhold(&mut self, fix: &str) {
        for inject in self.inject.iter_mut().filter(|inject| !inject.is_token_endpoint) {
            inject.unavailable.get_or_insert_with(|| fix.into());
        }
    }

    pub fn login(&self) -> Option<&Login> {
        match &self.kind {
            Kind::Login(login) => Some(login),
            _ => None,
        }
    }

    /// What tells it from every other. A service can have a key and a sign-in.
    pub fn identity(&self) -> (&str, bool) {
        (&self.service, self.login().is_some())
    }

    /// Whether this is a sign-in, and `other` a key that is used in its place.
    pub fn gives_way_to(&self, other: &Self) -> bool {
        let Some(login) = self.login() else { return false };
        let mut theirs = other.inject.iter().filter(|inject| inject.unavailable.is_none());
        other.login().is_none()
            && theirs.any(|theirs| {
                login.unless.contains(&other.service)
                    || self.key_entries().any(|ours| ours.scope.host.overlaps(&theirs.scope.host))
            })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SecretSource {
    /// The first of: one of these variables, the file that `NAME_FILE` names, and the keychain.
    Default {
        variables: Vec<String>,
    },
    Env(String),
    File(PathBuf),
    Command {
        argv: Vec<String>,
        refresh: Option<Duration>,
    },
    Keyring {
        service: String,
        account: String,
    },
    /// `AWS_ACCESS_KEY_ID` and its companions.
    AwsVariables,
}

impl SecretSource {
    /// The variables of standin's own that it may read.
    pub fn variables(&self) -> Vec<String> {
        match self {
            Self::Default { variables } => variables.clone(),
            Self::Env(name) => vec![name.clone()],
            Self::AwsVariables => AWS_VARIABLES.map(str::to_owned).to_vec(),
            Self::File(_) | Self::Command { .. } | Self::Keyring { .. } => Vec::new(),
        }
    }
}

/// How what the source gives becomes what is sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kind {
    Fixed,
    OAuth(Box<OAuth>),
    GithubApp(GithubApp),
    Aws(Aws),
    /// The source is not read: the client signs in, and standin keeps the tokens.
    Login(Box<Login>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OAuth {
    pub token_url: Url,
    pub client_id: String,
    pub grant: OAuthGrant,
    pub scopes: Vec<String>,
    /// For a refresh, where the credential's own source gives the refresh token.
    pub client_secret: Option<SecretSource>,
    pub audience: Option<String>,
    /// The APIs that the token is for (RFC 8707).
    pub resources: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OAuthGrant {
    ClientCredentials,
    RefreshToken,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GithubApp {
    pub app_id: String,
    /// Where installation tokens are minted.
    pub token_url: Url,
    pub repositories: Option<Vec<String>>,
    pub permissions: Option<BTreeMap<String, String>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Aws {
    /// Signing names, such as `bedrock` and `s3`.
    pub services: Vec<String>,
}

/// What becomes of a key that is not ours.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Foreign {
    #[default]
    Refuse,
    Allow,
    Replace,
}

/// One place to which a secret may be sent.
#[derive(Debug, Clone, PartialEq)]
pub struct Inject {
    pub scope: Scope,
    pub id: Option<Arc<str>>,
    pub header: HeaderName,
    /// The header's value, with `%s` for the secret.
    pub format: String,
    /// Makes an added header Basic, with this user.
    pub username: Option<String>,
    pub query: Option<String>,
    /// A top-level field of a JSON or form body.
    pub field: Option<String>,
    /// The path's first segment, with `%s` for the secret.
    pub segment: Option<String>,
    /// It stands for a sign-in's `token_url`, which gets the refresh token and no other.
    pub is_token_endpoint: bool,
    /// Add the header when the client sent none.
    pub always: bool,
    /// The user as which git in the sandbox sends the placeholder.
    pub git: Option<String>,
    pub foreign: Foreign,
    pub insecure_http: bool,
    pub safe: bool,
    /// For each protocol that is to be inspected.
    pub name_rules: Vec<Arc<NameRules>>,
    pub llm: Option<Llm>,
    /// Whether the entry also allows what it names. A kit's does not.
    pub allows: bool,
    /// What to do about it, if the secret counts as missing here.
    pub unavailable: Option<Arc<str>>,
}

impl Inject {
    pub fn new(scope: Scope, header: Option<HeaderName>) -> Self {
        let header = header.unwrap_or(AUTHORIZATION);
        Self {
            scope,
            id: None,
            format: if header == AUTHORIZATION { "Bearer %s" } else { "%s" }.to_owned(),
            header,
            username: None,
            query: None,
            field: None,
            segment: None,
            is_token_endpoint: false,
            always: false,
            git: None,
            foreign: Foreign::Refuse,
            insecure_http: false,
            safe: false,
            name_rules: Vec::new(),
            llm: None,
            allows: true,
            unavailable: None,
        }
    }

    /// Whether the two are alike but for which requests to their host they are about.
    pub(super) fn differs_only_in_bounds(&self, other: &Self) -> bool {
        let Self { scope, id, safe, name_rules, llm, .. } = other.clone();
        Self { scope, id, safe, name_rules, llm, ..self.clone() } == *other
    }

    /// Whether `other` puts the secret on no host or port, and in no place, that this does not.
    pub fn reaches_as_far_as(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.scope.host, &other.scope.host);
        ours.covers_hosts(theirs)
            && ours.ports().covers(theirs.ports())
            && (self.insecure_http || !other.insecure_http)
            && (&self.header, &self.format, &self.username, &self.query)
                == (&other.header, &other.format, &other.username, &other.query)
            && (&self.field, &self.segment, self.is_token_endpoint)
                == (&other.field, &other.segment, other.is_token_endpoint)
    }

    pub fn adds_header(&self) -> bool {
        self.always || self.foreign == Foreign::Replace
    }

    pub fn implied_rule(&self) -> Option<Rule> {
        if !self.allows || self.unavailable.is_some() {
            return None;
        }
        let rule = Rule::new(Effect::Allow, self.scope.clone());
        let (name, name_rules) = (self.id.clone().unwrap_or(rule.name), self.name_rules.clone());
        Some(Rule { name, safe: self.safe, name_rules, llm: self.llm, ..rule })
    }
}
