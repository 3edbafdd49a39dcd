//! The built-in policy `packages`: GET and HEAD on the registries that the person's own package
//! managers say they use. A login in their settings becomes a credential for that registry.
//!
//! Nothing here is an error. A tool that cannot be asked is warned of, and adds no host.

mod asking;
mod logins;
mod tool;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use secrecy::{ExposeSecret, SecretString};
use url::Url;
use zeroize::Zeroizing;

use self::{
    asking::Installed,
    logins::{Login, Owner},
    tool::{Answer, Registry, Tool},
};
use super::{Draft, MAX_FILE_SIZE, Place, Placed, Selection, outside::Outside};
use crate::{
    credential, disk,
    policy::{
        Authority, Credential, Effect, HostPattern, Inject, Kind, Methods, PathPattern, Ports,
        Rule, Scope, SecretSource,
    },
};

pub const NAME: &str = "packages";
/// An index at one of these has its files beside it, not beneath it.
const INDEX_FOLDERS: [&str; 3] = ["/simple", "/+simple", "/index"];

/// What the policy brings besides rules, credentials and variables.
#[derive(Debug, Default)]
pub struct Packages {
    /// The secrets, by the name that their credential's source has for them.
    tokens: BTreeMap<String, SecretString>,
    /// The files that they were found in.
    pub token_files: Vec<PathBuf>,
    /// Settings that the sandbox gets as a file, with its text.
    pub files: Vec<(tool::File, String)>,
}

impl Packages {
    pub fn token(&self, name: &str) -> Option<String> {
        self.tokens.get(name).map(|token| token.expose_secret().to_owned())
    }
}

/// Call it last. It gives way to what another policy says of a variable or a header.
pub fn add(draft: &mut Draft, selection: &Selection) {
    let (state, takes_logins) = (selection.state.as_deref(), selection.services.is_empty());
    let outside = Outside::of_working_folder();
    let tools = tool::all().into_iter().filter_map(|tool| Installed::find(tool, &outside));
    let tools = Vec::from_iter(tools);
    let place = Place::option(&format!("built-in policy {NAME}"));
    let mut adder = Adder { draft, outside: &outside, place, takes_logins };
    for (installed, answer) in tools.iter().zip(asking::answers(&tools, &outside, state)) {
        match answer {
            Ok(answer) => adder.add_tool(installed, answer),
            Err(why) => adder.draft.problems.warn(
                &adder.place,
                format!(
                    "{} did not say which registry it uses, as {why}: allow that host yourself",
                    installed.tool.name
                ),
            ),
        }
    }
}

struct Adder<'a> {
    draft: &'a mut Draft,
    outside: &'a Outside,
    place: Place,
    /// `--services` names all the credentials that there are to be.
    takes_logins: bool,
}

impl Adder<'_> {
    fn add_tool(&mut self, installed: &Installed, answer: Answer) {
        let Answer { registries, variables, lines } = answer;
        for url in registries.iter().filter_map(|registry| Url::parse(&registry.url).ok()) {
            let Some(scope) = reading(&url) else { continue };
            let item = Rule::new(Effect::Allow, scope);
            if !self
                .draft
                .rules
                .iter()
                .any(|rule| (rule.item.effect, &rule.item.scope) == (item.effect, &item.scope))
            {
                self.draft.rules.push(Placed { item, place: self.place.clone() });
            }
        }
        variables.into_iter().for_each(|(name, value)| self.set(name, value));
        let file = installed.tool.file.clone();
        self.draft.packages.files.extend(file.map(|file| (file, lines.join("\n") + "\n")));

        let mut served = Vec::new();
        for (login, file) in self.logins(installed) {
            for (url, registry) in registries.iter().filter_map(|it| Some((area(&login, it)?, it)))
            {
                let is_covered = |other: &Url| url.as_str().starts_with(other.as_str());
                if !served.iter().any(is_covered) {
                    self.add_login(&login, file.as_deref(), &url, registry, &installed.tool);
                    served.push(url);
                }
            }
        }
    }

    fn set(&mut self, name: String, value: String) {
        self.draft.sandbox_env.entry(name).or_insert(value);
    }

    /// Each with its file, the one that the tool would prefer first.
    fn logins(&self, installed: &Installed) -> Vec<(Login, Option<PathBuf>)> {
        let variables = |name: &str| self.outside.variable(name);
        let parse = |text: &str| logins::in_settings(text, &installed.tool.logins, &variables);
        let in_file = |file: &PathBuf, parse: &dyn Fn(&str) -> Vec<Login>| {
            let is_readable = file.is_file() && self.outside.has(file);
            let text = is_readable.then(|| disk::read_text(file, MAX_FILE_SIZE).ok()).flatten();
            let found = text.map(Zeroizing::new).map(|text| parse(&text)).unwrap_or_default();
            Vec::from_iter(found.into_iter().map(|login| (login, Some(file.clone()))))
        };
        let mut found =
            Vec::from_iter(parse(&installed.variables).into_iter().map(|it| (it, None)));
        found.extend(installed.files.iter().flat_map(|file| in_file(file, &parse)));
        let netrc = variables("NETRC").or_else(|| Some(variables("HOME")? + "/.netrc"));
        if let Some(netrc) = netrc.filter(|_| installed.tool.netrc) {
            found.extend(in_file(&netrc.into(), &logins::in_netrc));
        }
        found.retain(|(login, _)| login.secret.is_some());
        found.sort_by_key(|(login, _)| match &login.owner {
            Owner::Name(_) => 0,
            Owner::Address(at) => usize::MAX - 1 - at.len(),
            Owner::Machine(_) => usize::MAX,
        });
        found
    }

    fn add_login(
        &mut self,
        login: &Login,
        file: Option<&Path>,
        url: &Url,
        registry: &Registry,
        tool: &Tool,
    ) {
        if login.variable.is_none() {
            self.draft.packages.token_files.extend(file.map(Path::to_owned));
        }
        let secret = login.secret.as_ref().filter(|_| self.takes_logins);
        let secret = secret.map(|it| credential::checked(it.expose_secret()));
        let (Some(Ok(secret)), Some(mut inject)) = (secret, inject(url, login)) else { return };
        let mut wanted = Vec::from_iter(login.variable.clone());
        if let Some(token) = tool.token.as_ref().filter(|_| login.user.is_none()) {
            let named = |template: &String| template.replace("${name}", &registry.name);
            inject.format = token.format.clone();
            wanted.push(named(&token.variable));
            token.with.iter().for_each(|(name, value)| self.set(named(name), value.clone()));
        }
        let credentials = &self.draft.credentials;
        wanted.retain(|name| !credentials.iter().any(|it| it.item.env.contains(name)));
        let position = self.holder_of(&secret).unwrap_or_else(|| {
            let found_in = file.map_or("the variables".into(), |file| file.display().to_string());
            self.add_credential(secret, &tool.name, &found_in)
        });
        self.draft.secret_variables.extend(wanted.clone());
        let holder = &mut self.draft.credentials[position].item;
        holder.env.extend(wanted);
        if !holder.inject.contains(&inject) {
            holder.inject.push(inject);
        }
    }

    /// One secret has one placeholder, as when `.npmrc` takes the forge's token from its variable.
    fn holder_of(&self, secret: &SecretString) -> Option<usize> {
        let value = |name: &String| self.draft.packages.token(name).or(self.outside.variable(name));
        self.draft.credentials.iter().position(|Placed { item, .. }| {
            let held = item.source.variables().iter().find_map(value).map(Zeroizing::new);
            item.kind == Kind::Fixed
                && item.is_usable()
                && held.is_some_and(|held| held.trim() == secret.expose_secret())
        })
    }

    fn add_credential(&mut self, secret: SecretString, tool: &str, found_in: &str) -> usize {
        let credentials = &mut self.draft.credentials;
        let is_free = |name: &String| !credentials.iter().any(|it| *it.item.service == **name);
        let service =
            (1..).map(|n| format!("{tool}-registry-{n}")).find(is_free).unwrap_or_default();
        let source = format!("{found_in} (for {service})");
        self.draft.packages.tokens.insert(source.clone(), secret);
        let item = Credential {
            service: service.into(),
            env: Vec::new(),
            source: SecretSource::Env(source),
            kind: Kind::Fixed,
            optional: true,
            prefix: String::new(),
            inject: Vec::new(),
        };
        credentials.push(Placed { item, place: self.place.clone() });
        credentials.len() - 1
    }
}

/// GET and HEAD on the URL's host and port.
fn reading(url: &Url) -> Option<Scope> {
    let named = format!("{}:{}", url.host_str()?, url.port_or_known_default()?);
    // As an authority first, so that it cannot be a wildcard.
    Authority::parse(&named, None).ok()?;
    let host = HostPattern::parse(&named, &Ports::any()).ok()?;
    Some(Scope { host, methods: Some(Methods::parse(["GET", "HEAD"]).ok()?), paths: None })
}

/// Where a login is sent, if it is this registry's. The URL ends in a slash.
fn area(login: &Login, registry: &Registry) -> Option<Url> {
    let own = Url::parse(&registry.url).ok()?;
    let mut url = match &login.owner {
        Owner::Address(at) => Url::parse(&format!("{}://{at}", own.scheme())).ok(),
        Owner::Name(name) => (*name == registry.name).then(|| own.clone()),
        Owner::Machine(host) => {
            [own.host_str()?, own.authority()].contains(&host.as_str()).then(|| own.clone())
        }
    }?;
    let path = url.path().trim_end_matches('/');
    let top = INDEX_FOLDERS.iter().find_map(|index| path.strip_suffix(index)).unwrap_or(path);
    url.set_path(&format!("{top}/"));
    (url.origin() == own.origin()).then_some(url)
}

/// A forge's token opens much more than its registry, so it goes to the registry's paths alone.
/// It is added to a request that has none, since the sandbox may not see the tool's settings.
fn inject(url: &Url, login: &Login) -> Option<Inject> {
    let paths = match url.path() {
        "/" => None,
        path => Some(vec![PathPattern::parse(&format!("{path}**")).ok()?]),
    };
    let plain = Inject::new(Scope { paths, ..reading(url)? }, None);
    Some(Inject {
        format: login.format.map_or(plain.format, str::to_owned),
        always: true,
        username: login.user.clone(),
        insecure_http: url.scheme() == "http",
        allows: false,
        ..plain
    })
}
