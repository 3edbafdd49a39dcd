//! A kit's `oauth` block: a `login` once it is granted, and until then a refused endpoint.

use std::sync::Arc;

use serde::{Deserialize, de::IgnoredAny};
use url::Url;

use super::{grant, network};
use crate::{
    policy::{Credential, Effect, Foreign, Inject, Kind, Login, LoginFile, Rule, SecretSource},
    source::{
        Loader, Place, Placed, Problem,
        file::{self, login},
    },
};

/// What a kit writes in its file, and what a policy writes for the same.
const FILLED_IN: [(&str, &str); 7] = [
    ("{{.AccessToken}}", "{{access_token}}"),
    ("{{.RefreshToken}}", "{{refresh_token}}"),
    ("\"{{.ExpiresAt}}\"", "{{expires_at}}"),
    ("{{.ExpiresAt}}", "{{expires_at}}"),
    ("\"{{.Scopes}}\"", "{{scopes}}"),
    ("{{.ScopesJSON}}", "{{scopes}}"),
    ("\"{{.PrimaryApiKey}}\"", "null"),
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "a map with `tokenEndpoint`")]
pub struct OAuth {
    /// Only version 1 names it here.
    pub service: Option<String>,
    token_endpoint: Option<Endpoint>,
    resource_hosts: Option<Vec<String>>,
    credential_file: Option<CredentialFile>,
    response_fields: Option<Tokens>,
    sentinels: Option<Tokens>,
    /// Real tokens never enter the sandbox.
    #[serde(rename = "passthrough", alias = "passthroughResponse")]
    _passthrough: IgnoredAny,
    /// A key that is found always wins.
    #[serde(rename = "skipIfEnv")]
    _skip_if_env: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with `host` and `path`")]
struct Endpoint {
    host: String,
    path: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CredentialFile {
    path: String,
    structure: Option<serde_json::Value>,
    template: Option<String>,
    format: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tokens {
    access_token: Option<String>,
    refresh_token: Option<String>,
}

impl OAuth {
    /// `key_hosts` are those of the service's API key, which get the access token too. Says
    /// whether it was granted.
    pub fn add(
        self,
        loader: &mut Loader<'_>,
        service: Arc<str>,
        key_hosts: Vec<String>,
        place: &Place,
    ) -> Result<bool, Problem> {
        let is_named = loader.kits.options.grant.iter().any(|grant| grant.service == service);
        let asked = if is_named { self.credential(&service, key_hosts, place)? } else { None };
        let granted = asked.map(|asked| grant::limit(loader, asked)).filter(|item| {
            let mut entries = item.inject.iter().filter(|inject| inject.is_token_endpoint);
            item.is_usable() && entries.all(|inject| inject.unavailable.is_none())
        });
        let Some(item) = granted else {
            return self.refuse(loader, Some(&service), place).map(|()| false);
        };
        login::deny_key_mints(&mut loader.draft, &item, place);
        loader.draft.credentials.push(Placed { item, place: place.clone() });
        Ok(true)
    }

    /// With no `login` behind it, the endpoint would hand real tokens to the sandbox.
    pub fn refuse(
        self,
        loader: &mut Loader<'_>,
        service: Option<&str>,
        place: &Place,
    ) -> Result<(), Problem> {
        let Some(Endpoint { host, path }) = self.token_endpoint else { return Ok(()) };
        let place = place.key("tokenEndpoint");
        let path = path.filter(|path| !path.trim().is_empty());
        let fix = match service.filter(|_| path.is_some()) {
            Some(service) => {
                format!("to sign in, with standin keeping the tokens, pass --grant {service}")
            }
            None => "use an API key".to_owned(),
        };
        let paths = path.map(|path| vec![format!("{}/**", path.trim().trim_end_matches('/'))]);
        let scope = file::scope(network::host(&host, &place)?, None, paths, &place)?;
        loader
            .draft
            .notes
            .warn(&place, format!("the OAuth token endpoint {scope} is refused: {fix}"));
        let rule = Rule { name: "oauth-token-endpoint".into(), ..Rule::new(Effect::Deny, scope) };
        network::add(loader, rule, place);
        Ok(())
    }

    /// `None` if the block names no single endpoint.
    fn credential(
        &self,
        service: &Arc<str>,
        key_hosts: Vec<String>,
        place: &Place,
    ) -> Result<Option<Credential>, Problem> {
        let Some(login) = self.login(service, place) else { return Ok(None) };
        let Ok(endpoint) = login::endpoint(&login, place) else { return Ok(None) };
        let mut inject = vec![endpoint];
        for typed in self.resource_hosts.iter().flatten().chain(&key_hosts) {
            let host = network::host(typed, &place.key("resourceHosts"))?;
            file::check_inject(&host, [], place)?;
            // A kit may write its fixed sentinel into the client's settings.
            let entry = Inject::new(host.into(), None);
            let entry = Inject { foreign: Foreign::Replace, allows: false, ..entry };
            inject.extend((!inject.contains(&entry)).then_some(entry));
        }
        let sentinel = self.sentinels.as_ref().and_then(|it| it.access_token.clone());
        Ok(Some(Credential {
            service: service.clone(),
            env: Vec::new(),
            source: SecretSource::Default { variables: Vec::new() },
            kind: Kind::Login(Box::new(login)),
            optional: true,
            prefix: sentinel.filter(|text| file::is_prefix(text)).unwrap_or_default(),
            inject,
        }))
    }

    fn login(&self, service: &Arc<str>, place: &Place) -> Option<Login> {
        let Endpoint { host, path } = self.token_endpoint.as_ref()?;
        let path = path.as_deref().map(str::trim).filter(|path| path.starts_with('/'))?;
        let mut login = Login::new(Url::parse(&format!("https://{}{path}", host.trim())).ok()?);
        if let Some(Tokens { access_token, refresh_token }) = &self.response_fields {
            login.access_field = access_token.clone().unwrap_or(login.access_field);
            login.refresh_field = refresh_token.clone().unwrap_or(login.refresh_field);
        }
        let file = self.credential_file.as_ref().and_then(|file| file.read(place));
        Some(Login { unless: vec![service.clone()], file, ..login })
    }
}

impl CredentialFile {
    /// Without one, the client signs in and writes its own.
    fn read(&self, place: &Place) -> Option<LoginFile> {
        let is_json = self.format.as_ref().is_none_or(|format| format == "json");
        let structure = self.structure.as_ref().filter(|_| is_json).map(ToString::to_string);
        let text = structure.or_else(|| self.template.clone())?;
        let text = FILLED_IN.iter().fold(text, |text, (theirs, ours)| text.replace(theirs, ours));
        login::file(&self.path, text, place).ok()
    }
}
