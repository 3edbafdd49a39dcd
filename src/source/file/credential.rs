//! Reads one item of `credentials`.

use std::{path::Path, sync::Arc, time::Duration};

use http::{HeaderName, HeaderValue};
use serde_yaml::Value;
use url::Url;

use super::{
    Filled, Text, forge, inspected, is_prefix, is_word, login, salvage, service_name,
    shape::{self, OneOrMore},
};
use crate::{
    environment::is_variable_name,
    policy::{
        AWS_VARIABLES, Aws, Credential, Foreign, GithubApp, HostPattern, Inject, Kind, OAuth,
        OAuthGrant, Ports, Scope, SecretSource,
    },
    source::{Loader, Place, Placed, Problem, Problems},
};

/// Headers that frame or route a message, which a secret must not stand in for.
const STRUCTURAL_HEADERS: [&str; 9] = [
    "host",
    "connection",
    "content-length",
    "keep-alive",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// What an entry with no mistake comes to.
enum Read {
    Kept(Credential),
    /// It is optional, and its host needs this variable, which is not set.
    LeftOut(Credential, String),
    /// It is optional, and this build has no `aws` feature.
    Unsupported(Arc<str>, SecretSource),
}

/// Gives the entry's service, unless it has a mistake.
pub fn add(
    loader: &mut Loader<'_>,
    value: Value,
    place: &Place,
    folder: Option<&Path>,
) -> Option<Arc<str>> {
    let read = loader.unless_mistaken(|loader, found| {
        credential(loader, salvage::read(value, place, found)?, place, folder, found)
    })?;
    let draft = &mut loader.draft;
    Some(match read {
        Read::Kept(item) => {
            let service = item.service.clone();
            if item.login().is_some() {
                login::deny_key_mints(draft, &item, place);
            }
            draft.credentials.push(Placed { item, place: place.clone() });
            service
        }
        Read::LeftOut(item, variable) => {
            let service = item.service.clone();
            draft.left_out.push((item, variable));
            service
        }
        Read::Unsupported(service, source) => {
            draft.secret_variables.extend(source.variables());
            service
        }
    })
}

fn credential(
    loader: &mut Loader<'_>,
    mut entry: shape::Credential,
    place: &Place,
    folder: Option<&Path>,
    found: &mut Problems,
) -> Option<Read> {
    let service =
        found.keep(service_name(&entry.service).map_err(|why| place.key("service").error(why)));
    let mut env = OneOrMore::into_list(entry.env.take());
    if !env.iter().all(|name| is_variable_name(name)) {
        let message = "`env` takes a variable's name, such as ACME_API_KEY, never the secret";
        found.error(&place.key("env"), message);
    } else if entry.aws.is_some() && !env.is_empty() {
        found.error(&place.key("env"), "`aws` sets the standard variables itself: remove `env`");
    }
    if !is_prefix(&entry.prefix) {
        found.error(&place.key("prefix"), "a prefix has up to 64 letters, digits, `-` and `_`");
    }
    if entry.from.is_some() && entry.aws.as_ref().is_some_and(|aws| aws.profile.is_some()) {
        found.error(&place.key("from"), "give `from` or `aws.profile`, not both");
    }
    if entry.from.is_some() && entry.login.is_some() {
        found.error(&place.key("from"), "a `login` gets its tokens by signing in: remove `from`");
    }
    let source = match (entry.from.take(), &entry.aws) {
        (Some(from), _) => source(loader, from.0, ("from", place), folder, found),
        (None, Some(aws)) => {
            Some(aws.profile.as_deref().map_or(SecretSource::AwsVariables, aws_profile))
        }
        (None, None) if entry.login.is_some() => {
            Some(SecretSource::Default { variables: Vec::new() })
        }
        (None, None) => Some(SecretSource::Default { variables: env.clone() }),
    };
    if cfg!(not(feature = "aws")) && entry.aws.is_some() && entry.optional {
        return Some(Read::Unsupported(service?, source?));
    }
    let kind = kind(loader, &mut entry, place, folder, found);
    if matches!(kind, Some(Kind::Aws(_))) {
        env = vec![AWS_VARIABLES[0].to_owned()];
    }
    if entry.inject.is_empty() {
        let message = "list the hosts that get this secret: `inject: [api.example.com]`";
        found.error(&place.key("inject"), message);
    }
    let listed = place.items("inject", std::mem::take(&mut entry.inject));
    let listed = listed.map(|(unread, place)| (unread.into_map(), place)).collect();
    let (mut inject, unset) = inject_entries(loader, &entry, listed, found);
    if let Some(block) =
        entry.forge.take().filter(|_| loader.narrowing.are_given() && unset.is_none())
    {
        let (service, place) = (service.clone()?, place.key("forge"));
        let listed = forge::narrow(loader, service, block, &mut inject, &place, found)?;
        let (mut limits, unset) = inject_entries(loader, &entry, listed, found);
        unset.iter().for_each(|name| found.push(super::unset(name, &place)));
        limits.iter_mut().flat_map(|limit| &mut limit.name_rules).for_each(forge::mark);
        inject.extend(limits);
    }
    if let Some(Kind::Login(login)) = &kind {
        inject.extend(found.keep(login::endpoint(login, &place.key("login").key("token_url"))));
    }
    // After another mistake, what would make it usable may only have been left out.
    let is_judged = found.is_empty() && unset.is_none() && !matches!(kind, Some(Kind::Login(_)));
    if is_judged && env.is_empty() && !inject.iter().any(|it| it.adds_header() || it.git.is_some())
    {
        found.error(place, "the sandbox could not use this secret: add `env: NAME`, or `always: true` on an inject entry");
    }
    let (optional, prefix) = (entry.optional, entry.prefix);
    let item = Credential {
        service: service?,
        env,
        source: source?,
        kind: kind?,
        optional,
        prefix,
        inject,
    };
    Some(match unset {
        Some(variable) => Read::LeftOut(item, variable),
        None => Read::Kept(item),
    })
}

/// For an optional credential, they end at a host whose variable is not set, which is given too.
fn inject_entries(
    loader: &mut Loader<'_>,
    entry: &shape::Credential,
    listed: Vec<(Value, Place)>,
    found: &mut Problems,
) -> (Vec<Inject>, Option<String>) {
    let mut entries = Vec::new();
    for (unread, place) in listed {
        let Some(mut written) = salvage::read::<shape::Inject>(unread, &place, found) else {
            continue;
        };
        written.foreign = written.foreign.or(entry.foreign);
        written.insecure_http = written.insecure_http.or(entry.insecure_http);
        let host = match found.keep(loader.host(&written.host, &Ports::of(&[443]), &place)) {
            Some(Filled::Host(host)) => Some(host),
            Some(Filled::Unset(name)) if entry.optional => return (entries, Some(name)),
            Some(Filled::Unset(name)) => found.keep(Err(super::unset(&name, &place))),
            None => None,
        };
        entries.extend(inject(host, written, &place, found));
    }
    (entries, None)
}

/// Reads the `from`, or the like, that stands under `key`.
fn source(
    loader: &Loader<'_>,
    value: Value,
    (key, parent): (&str, &Place),
    folder: Option<&Path>,
    found: &mut Problems,
) -> Option<SecretSource> {
    let place = &parent.key(key);
    // The value is never shown: it may be the secret itself, pasted in the wrong place.
    let usage = || {
        place.error(format!(
            "`{key}` is one of {{env: NAME}}, {{file: PATH}}, {{command: [PROGRAM, ARG], refresh: 55m}} \
             and {{keyring: {{service: S, account: A}}}}",
        ))
    };
    let from = if value.is_mapping() { place.read(value) } else { Err(usage()) };
    found.keep(from.and_then(|from| named_source(loader, from, place, folder)?.ok_or_else(usage)))
}

/// Gives nothing unless exactly one kind of source is named.
fn named_source(
    loader: &Loader<'_>,
    from: shape::From,
    place: &Place,
    folder: Option<&Path>,
) -> Result<Option<SecretSource>, Problem> {
    let path = |typed: &str| {
        let path = loader.resolve(folder.unwrap_or(Path::new("")), typed.trim());
        std::path::absolute(path).map_err(|error| place.error(error))
    };
    Ok(Some(match (from.env, from.file, from.command, from.keyring, from.refresh) {
        (Some(name), None, None, None, None) if is_variable_name(name.trim()) => {
            SecretSource::Env(name.trim().to_owned())
        }
        (None, Some(file), None, None, None) => SecretSource::File(path(&file)?),
        (None, None, Some(command), None, refresh) if !command.is_empty() => {
            let mut argv: Vec<_> = command.into_iter().map(|word| word.0).collect();
            if argv[0].contains('/') {
                argv[0] = path(&argv[0])?.display().to_string();
            }
            let refresh = refresh.map(|Text(typed)| duration(&typed, &place.key("refresh")));
            SecretSource::Command { argv, refresh: refresh.transpose()? }
        }
        (None, None, None, Some(shape::Keyring { service, account }), None) => {
            SecretSource::Keyring { service, account }
        }
        _ => return Ok(None),
    }))
}

fn duration(typed: &str, place: &Place) -> Result<Duration, Problem> {
    let duration = humantime::parse_duration(typed.trim()).ok().filter(|d| !d.is_zero());
    duration
        .ok_or_else(|| place.error("write a time above 0 with its unit, such as 30s, 55m or 2h"))
}

fn aws_profile(profile: &str) -> SecretSource {
    let argv = [
        "aws",
        "configure",
        "export-credentials",
        "--profile",
        profile.trim(),
        "--format",
        "process",
    ];
    SecretSource::Command { argv: argv.map(str::to_owned).to_vec(), refresh: None }
}

fn kind(
    loader: &Loader<'_>,
    entry: &mut shape::Credential,
    place: &Place,
    folder: Option<&Path>,
    found: &mut Problems,
) -> Option<Kind> {
    let mut kinds = Vec::new();
    kinds
        .extend(entry.oauth.take().map(|it| oauth(loader, it, &place.key("oauth"), folder, found)));
    kinds.extend(entry.github_app.take().map(|it| github_app(it, &place.key("github_app"), found)));
    kinds.extend(entry.aws.take().map(|it| found.keep(aws(it, &place.key("aws")))));
    kinds.extend(entry.login.take().map(|written| {
        let place = place.key("login");
        let token_url = found.keep(https_url(&written.token_url, &place.key("token_url")));
        Some(Kind::Login(Box::new(written.read(token_url, &place, found)?)))
    }));
    if kinds.len() > 1 {
        found.error(
            place,
            "a credential takes only one of `oauth`, `github_app`, `aws` and `login`",
        );
    }
    kinds.pop().unwrap_or(Some(Kind::Fixed))
}

fn oauth(
    loader: &Loader<'_>,
    oauth: shape::OAuth,
    place: &Place,
    folder: Option<&Path>,
    found: &mut Problems,
) -> Option<Kind> {
    let token_url = found.keep(https_url(&oauth.token_url, &place.key("token_url")));
    if oauth.client_secret.is_some() && oauth.grant == OAuthGrant::ClientCredentials {
        let message =
            "with this grant the client's secret is the credential's own: move this to `from`";
        found.error(&place.key("client_secret"), message);
    }
    let client_secret = (oauth.client_secret)
        .and_then(|from| source(loader, from.0, ("client_secret", place), folder, found));
    let audience = oauth.audience.map(|Text(typed)| typed.trim().to_owned());
    if audience.as_ref().is_some_and(String::is_empty) {
        found.error(&place.key("audience"), "`audience` is empty: name the API, or remove it");
    }
    let resources = OneOrMore::into_list(oauth.resource);
    if resources.iter().any(String::is_empty) {
        found.error(
            &place.key("resource"),
            "`resource` is empty: write the API's URL, or remove it",
        );
    }
    Some(Kind::OAuth(Box::new(OAuth {
        token_url: token_url?,
        client_id: oauth.client_id.0,
        grant: oauth.grant,
        scopes: OneOrMore::into_list(oauth.scopes),
        client_secret,
        audience,
        resources,
    })))
}

fn aws(aws: shape::Aws, place: &Place) -> Result<Kind, Problem> {
    if cfg!(not(feature = "aws")) {
        return Err(place.error("this standin was built without the `aws` feature"));
    } else if aws.services.is_empty() {
        return Err(place.error("list the services that may be called: `services: [bedrock]`"));
    }
    let services = aws.services.iter().map(|name| name.trim().to_ascii_lowercase());
    Ok(Kind::Aws(Aws { services: services.collect() }))
}

fn github_app(app: shape::GithubApp, place: &Place, found: &mut Problems) -> Option<Kind> {
    let installation = (app.installation_id.0.trim().parse::<u64>())
        .map_err(|_| place.key("installation_id").error("write the installation's number"));
    let installation = found.keep(installation).unwrap_or_default();
    // GitHub takes an empty limit as no limit.
    if app.repositories.as_ref().is_some_and(Vec::is_empty)
        || app.permissions.as_ref().is_some_and(|p| p.is_empty())
    {
        found.error(
            place,
            "`repositories` or `permissions` is empty: list some, or remove it to mean all",
        );
    }
    for (_, name) in app.repositories.iter().flatten().filter_map(|name| name.split_once('/')) {
        found.error(&place.key("repositories"), format!("leave out the owner: write `{name}`"));
    }
    let api =
        app.api_url.as_deref().unwrap_or("https://api.github.com").trim().trim_end_matches('/');
    let token_url = format!("{api}/app/installations/{installation}/access_tokens");
    Some(Kind::GithubApp(GithubApp {
        app_id: app.app_id.0,
        token_url: found.keep(https_url(&token_url, &place.key("api_url")))?,
        repositories: app.repositories,
        permissions: app.permissions,
    }))
}

fn https_url(typed: &str, place: &Place) -> Result<Url, Problem> {
    let url = Url::parse(typed.trim()).ok();
    url.filter(|url| {
        url.scheme() == "https" && url.username().is_empty() && url.password().is_none()
    })
    .ok_or_else(|| {
        place.error("write a whole https:// URL with no user in it: a secret is sent there")
    })
}

fn inject(
    host: Option<HostPattern>,
    entry: shape::Inject,
    place: &Place,
    found: &mut Problems,
) -> Option<Inject> {
    if let Some(host) = &host {
        found.keep(check_inject(host, [], place));
        if entry.git.is_some() && host.single_host().is_none() {
            let message = "git is set up for one host at a time: name it without a wildcard";
            found.error(&place.key("git"), message);
        }
    }
    let (methods, paths) = super::bounds(entry.methods, entry.paths, place, found);
    let header = entry.header.and_then(|name| found.keep(header_name(&name, &place.key("header"))));
    for user in [("username", &entry.username), ("git", &entry.git)] {
        found.keep(check_user(user, place));
    }
    let id = entry.id.and_then(|typed| found.keep(super::id(typed, place)));
    let format =
        entry.format.and_then(|typed| found.keep(header_format(&typed, &place.key("format"))));
    let field = entry.field.and_then(|typed| found.keep(field_name(&typed, &place.key("field"))));
    let segment =
        entry.segment.and_then(|typed| found.keep(segment_format(&typed, &place.key("segment"))));
    let llm = entry.llm.as_ref().map(shape::llm::Llm::mark);
    let name_rules = inspected::read!(entry, place, found);
    let inject = Inject::new(Scope { host: host?, methods, paths }, header);
    Some(Inject {
        id,
        format: format.unwrap_or(inject.format),
        username: entry.username,
        query: entry.query.map(|name| name.trim().to_owned()),
        field,
        segment,
        always: entry.always,
        git: entry.git,
        foreign: entry.foreign.unwrap_or(Foreign::Refuse),
        insecure_http: entry.insecure_http.unwrap_or(false),
        safe: entry.safe,
        name_rules,
        llm,
        ..inject
    })
}

fn field_name(typed: &str, place: &Place) -> Result<String, Problem> {
    let name = Some(typed.trim()).filter(|name| !name.is_empty() && !name.contains("%s"));
    name.map(str::to_owned).ok_or_else(|| {
        place.error(
            "write the name of a top-level field, such as `token`: its whole value is the key",
        )
    })
}

fn segment_format(typed: &str, place: &Place) -> Result<String, Problem> {
    let is_plain = |text: &str| is_word(&text.replace(['.', '~', ':', '@', '='], ""));
    match typed.trim().split_once("%s") {
        Some((before, after)) if is_plain(before) && is_plain(after) => Ok(typed.trim().to_owned()),
        _ => Err(place.error("write the path's first segment, with no `/` and one %s for the secret, such as \"bot%s\"")),
    }
}

/// Checks an entry's host, and the names of users that it has under these keys.
pub fn check_inject<const N: usize>(
    host: &HostPattern,
    users: [(&str, &Option<String>); N],
    place: &Place,
) -> Result<(), Problem> {
    if host.without_port() == "**" {
        return Err(place.error("this would send the secret to every host: name the API's host"));
    }
    users.into_iter().try_for_each(|user| check_user(user, place))
}

fn check_user((key, user): (&str, &Option<String>), place: &Place) -> Result<(), Problem> {
    if user.as_ref().is_some_and(|user| user.contains(|c: char| c == ':' || c.is_control())) {
        return Err(place.key(key).error("a user's name cannot hold `:` or a line break"));
    }
    Ok(())
}

pub fn header_name(typed: &str, place: &Place) -> Result<HeaderName, Problem> {
    let name = HeaderName::try_from(typed.trim()).ok();
    name.filter(|name| !STRUCTURAL_HEADERS.contains(&name.as_str())).ok_or_else(|| {
        place.error("write the name of a header that carries a key, such as X-Api-Key")
    })
}

pub fn header_format(typed: &str, place: &Place) -> Result<String, Problem> {
    if typed.matches("%s").count() != 1 || HeaderValue::from_str(typed).is_err() {
        return Err(
            place.error("a format is one line with one %s for the secret, such as \"Bearer %s\"")
        );
    }
    Ok(typed.trim().to_owned())
}
