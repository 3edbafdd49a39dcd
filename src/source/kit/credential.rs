//! Turns a kit's credential, of any version, into one of the policy's.

use std::sync::Arc;

use serde::{Deserialize, de::IgnoredAny};

use super::{grant, network, oauth::OAuth};
use crate::{
    environment::is_variable_name,
    policy::{
        AWS_VARIABLES, Aws, Credential, Foreign, HostPattern, Inject, Kind, Ports, SecretSource,
    },
    source::{Loader, Place, Placed, Problem, file, service_name},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a map with `name` or `inject`")]
pub struct ApiKey {
    name: Option<String>,
    inject: Vec<Injection>,
    /// The variable gets a placeholder either way, since most clients do not start without one.
    #[serde(rename = "proxyManaged")]
    _proxy_managed: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a map with `domain`, `header` and `format`")]
pub struct Injection {
    pub domain: String,
    pub header: String,
    pub format: Option<String>,
    pub username: Option<String>,
    pub scheme: Option<Scheme>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    Bearer,
    Basic,
}

/// A secret that a kit asks for.
pub struct Wanted {
    pub service: String,
    /// All get the placeholder. Only the first is read on the host.
    pub variables: Vec<String>,
    pub required: bool,
    pub injections: Vec<(Injection, Place)>,
    pub oauth: Option<(OAuth, Place)>,
    pub place: Place,
}

impl Wanted {
    /// From the shape that versions 2 and 3 share.
    pub fn read(
        service: String,
        (key, oauth): (Option<ApiKey>, Option<OAuth>),
        place: &Place,
    ) -> Result<Self, Problem> {
        let key = key.unwrap_or_default();
        let variables: Vec<_> = key.name.into_iter().filter(|name| !name.is_empty()).collect();
        if oauth.is_none() && variables.is_empty() && key.inject.is_empty() {
            return Err(place.error("a credential needs `apiKey.name`, `apiKey.inject` or `oauth`"));
        }
        let oauth = oauth.map(|oauth| (oauth, place.key("oauth")));
        let injections = place.key("apiKey").items("inject", key.inject).collect();
        Ok(Self { service, variables, required: false, injections, oauth, place: place.clone() })
    }

    /// Checks its service's name, and makes that known to `--grant`. Its variables are kept from
    /// the sandbox even if it is left out.
    fn register(&self, loader: &mut Loader<'_>) -> Result<Arc<str>, Problem> {
        let service = service_name(&self.service).map_err(|why| self.place.error(why))?;
        loader.kits.services.insert(service.clone());
        let named = self.variables.iter().map(|name| name.trim().to_owned());
        named.clone().for_each(|name| super::variables::check_key_name(loader, &name, &self.place));
        loader.draft.secret_variables.extend(named.chain([variable_for(&service)]));
        Ok(service)
    }

    /// For a credential of another phase.
    pub fn leave_out(self, loader: &mut Loader<'_>) -> Result<(), Problem> {
        self.register(loader)?;
        self.oauth.map_or(Ok(()), |(oauth, place)| oauth.refuse(loader, None, &place))
    }

    pub fn add(self, loader: &mut Loader<'_>) -> Result<(), Problem> {
        let service = self.register(loader)?;
        let Self { variables, mut required, injections, oauth, place, .. } = self;
        if let Some((oauth, place)) = oauth {
            let hosts = injections.iter().map(|(injection, _)| injection.domain.clone()).collect();
            let can_sign_in = oauth.add(loader, service.clone(), hosts, &place)?;
            if can_sign_in && injections.is_empty() {
                return Ok(());
            }
            required &= !can_sign_in;
        }
        let env: Vec<_> = variables.iter().map(|name| name.trim().to_owned()).collect();
        if !env.iter().all(|name| is_variable_name(name)) {
            return Err(place.error("a variable's name has only letters, digits and `_`"));
        }
        let (mut signed, mut fixed) = (Vec::new(), Vec::new());
        for (injection, place) in injections {
            match loader.keep(injection.read(&place)) {
                Some(Some(Sent::Signed(inject))) => signed.push(inject),
                Some(Some(Sent::Fixed(inject))) => fixed.push(inject),
                Some(None) | None => {}
            }
        }
        let variables = vec![env.first().cloned().unwrap_or_else(|| variable_for(&service))];
        let (env, source, kind, inject) = match (signed.is_empty(), fixed.is_empty()) {
            (true, true) => {
                let note =
                    format!("service `{service}` names no header to fill, so it is left out");
                loader.draft.notes.warn(&place, note);
                return Ok(());
            }
            (true, false) => (env, SecretSource::Default { variables }, Kind::Fixed, fixed),
            (false, true) if cfg!(not(feature = "aws")) => {
                let why = "this standin was built without the `aws` feature";
                loader.draft.notes.warn(&place, format!("service `{service}` is left out: {why}"));
                loader.draft.secret_variables.extend(AWS_VARIABLES.map(str::to_owned));
                return Ok(());
            }
            (false, true) => {
                let kind = Kind::Aws(Aws { services: vec!["bedrock".to_owned()] });
                (vec![AWS_VARIABLES[0].to_owned()], SecretSource::AwsVariables, kind, signed)
            }
            (false, false) => {
                return Err(
                    place.error("one secret cannot both sign for AWS and fill a header: split it")
                );
            }
        };
        let prefix = String::new();
        let asked = Credential { service, env, source, kind, optional: !required, prefix, inject };
        let item = grant::limit(loader, asked);
        loader.draft.credentials.push(Placed { item, place });
        Ok(())
    }
}

/// Where the secret of a credential with no variable is read, on a machine with no keychain.
fn variable_for(service: &str) -> String {
    format!("STANDIN_SECRET_{}", service.to_ascii_uppercase().replace(['-', '.'], "_"))
}

enum Sent {
    Fixed(Inject),
    Signed(Inject),
}

impl Injection {
    /// `None` is a rule that only ties a host to its service.
    fn read(self, place: &Place) -> Result<Option<Sent>, Problem> {
        let host = network::host(&self.domain, &place.key("domain"))?;
        file::check_inject(&host, [("username", &self.username)], place)?;
        let names_no_header = self.header.trim().is_empty();
        let is_idle = names_no_header && self.scheme.is_none() && self.username.is_none();
        let is_signed = self.format.as_ref().is_some_and(|format| format.starts_with("AWS4-"))
            || (is_idle && is_bedrock(&host));
        if is_idle && !is_signed {
            return Ok(None);
        }
        let header = (!names_no_header && !is_signed)
            .then(|| file::header_name(&self.header, &place.key("header")));
        let inject = Inject::new(host.into(), header.transpose()?);
        let inject = Inject { foreign: Foreign::Replace, allows: false, ..inject };
        if is_signed {
            return Ok(Some(Sent::Signed(inject)));
        }
        let format = match (self.scheme, self.format, &self.username) {
            (Some(_), Some(_), _) => return Err(place.error("give `scheme` or `format`, not both")),
            (Some(Scheme::Bearer), None, Some(_)) => {
                return Err(place.error("`scheme: bearer` takes no `username`: remove one"));
            }
            (Some(Scheme::Basic), None, None) => {
                return Err(place.error("`scheme: basic` needs a `username`"));
            }
            (Some(Scheme::Bearer), None, None) => "Bearer %s".to_owned(),
            (None, Some(format), _) => file::header_format(&format, &place.key("format"))?,
            (_, None, _) => "%s".to_owned(),
        };
        Ok(Some(Sent::Fixed(Inject { format, username: self.username, ..inject })))
    }
}

fn is_bedrock(host: &HostPattern) -> bool {
    HostPattern::parse("bedrock*.*.amazonaws.com", &Ports::any())
        .is_ok_and(|bedrock| bedrock.covers_hosts(host))
}
