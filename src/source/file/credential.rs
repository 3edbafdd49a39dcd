//! Reads one item of `credentials`.

use std::{path::Path, sync::Arc, time::Duration};

use http::{HeaderName, HeaderValue};
use url::Url;

use super::{
    Filled, Text,
    shape::{self, OneOrMore},
};
use crate::{
    environment::is_variable_name,
    policy::{
        AWS_VARIABLES, Aws, Credential, Foreign, GithubApp, HostPattern, Inject, Kind, OAuth,
        Ports, Source,
    },
    source::{Loader, Place, Placed, Problem},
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

pub fn add(
    loader: &mut Loader<'_>,
    mut entry: shape::Credential,
    place: &Place,
    folder: Option<&Path>,
) -> Result<Arc<str>, Problem> {
    let service = service_name(&entry.service).map_err(|why| place.key("service").error(why))?;
    let mut env = OneOrMore::into_list(entry.env.take());
    if !env.iter().all(|name| is_variable_name(name)) {
        return Err(place
            .key("env")
            .error("`env` takes a variable's name, such as ACME_API_KEY, never the secret"));
    }
    if !is_word(&entry.prefix) || entry.prefix.len() > 64 {
        return Err(place
            .key("prefix")
            .error("a prefix has up to 64 letters, digits, `-` and `_`"));
    }
    let from = entry.from.take().map(|from| source(loader, from.0, &place.key("from"), folder));
    let source = match (from.transpose()?, &entry.aws) {
        (_, Some(_)) if !env.is_empty() => {
            return Err(place
                .key("env")
                .error("`aws` sets the standard variables itself: remove `env`"));
        }
        (Some(_), Some(shape::Aws { profile: Some(_), .. })) => {
            return Err(place.key("from").error("give `from` or `aws.profile`, not both"));
        }
        (Some(source), _) => source,
        (None, Some(aws)) => aws.profile.as_deref().map_or(Source::AwsVariables, aws_profile),
        (None, None) => Source::Default { variables: env.clone() },
    };
    if cfg!(not(feature = "aws")) && entry.aws.is_some() && entry.optional {
        loader.draft.secret_variables.extend(source.variables());
        return Ok(service);
    }
    let kind = kind(&mut entry, place)?;
    if matches!(kind, Kind::Aws(_)) {
        env = vec![AWS_VARIABLES[0].to_owned()];
    }
    if entry.inject.is_empty() {
        return Err(place
            .key("inject")
            .error("list the hosts that get this secret: `inject: [api.example.com]`"));
    }
    let (optional, prefix) = (entry.optional, entry.prefix);
    let mut item = Credential {
        service: service.clone(),
        env,
        source,
        kind,
        optional,
        prefix,
        inject: Vec::new(),
    };
    for (unread, place) in place.items("inject", entry.inject) {
        let mut written: shape::Inject = place.read(unread.into_map())?;
        written.foreign = written.foreign.or(entry.foreign);
        written.insecure_http = written.insecure_http.or(entry.insecure_http);
        match loader.host(&written.host, &Ports::of(&[443]), &place)? {
            Filled::Host(host) => item.inject.push(inject(host, written, &place)?),
            Filled::Unset(name) if optional => {
                loader.draft.left_out.push((item, name));
                return Ok(service);
            }
            Filled::Unset(name) => return Err(super::unset(&name, &place)),
        }
    }
    if item.env.is_empty()
        && !item.inject.iter().any(|entry| entry.adds_header() || entry.git.is_some())
    {
        return Err(place.error("the sandbox could not use this secret: add `env: NAME`, or `always: true` on an inject entry"));
    }
    loader.draft.credentials.push(Placed { item, place: place.clone() });
    Ok(service)
}

pub fn service_name(typed: &str) -> Result<Arc<str>, &'static str> {
    let name = typed.trim().to_ascii_lowercase();
    if name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && is_word(&name.replace('.', ""))
    {
        Ok(name.into())
    } else {
        Err("a service's name has only letters, digits, `-`, `_` and `.`, such as `acme`")
    }
}

fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

fn source(
    loader: &Loader<'_>,
    value: serde_yaml::Value,
    place: &Place,
    folder: Option<&Path>,
) -> Result<Source, Problem> {
    // The value is never shown: it may be the secret itself, pasted in the wrong place.
    let usage = || {
        place.error(
            "`from` is one of {env: NAME}, {file: PATH}, {command: [PROGRAM, ARG], refresh: 55m} \
             and {keyring: {service: S, account: A}}",
        )
    };
    if !value.is_mapping() {
        return Err(usage());
    }
    let from: shape::From = place.read(value)?;
    let path = |typed: &str| {
        let path = loader.resolve(folder.unwrap_or(Path::new("")), typed.trim());
        std::path::absolute(path).map_err(|error| place.error(error))
    };
    match (from.env, from.file, from.command, from.keyring, from.refresh) {
        (Some(name), None, None, None, None) if is_variable_name(name.trim()) => {
            Ok(Source::Env(name.trim().to_owned()))
        }
        (None, Some(file), None, None, None) => path(&file).map(Source::File),
        (None, None, Some(command), None, refresh) if !command.is_empty() => {
            let mut argv: Vec<_> = command.into_iter().map(|word| word.0).collect();
            if argv[0].contains('/') {
                argv[0] = path(&argv[0])?.display().to_string();
            }
            let refresh = refresh.map(|Text(typed)| duration(&typed, &place.key("refresh")));
            Ok(Source::Command { argv, refresh: refresh.transpose()? })
        }
        (None, None, None, Some(shape::Keyring { service, account }), None) => {
            Ok(Source::Keyring { service, account })
        }
        _ => Err(usage()),
    }
}

fn duration(typed: &str, place: &Place) -> Result<Duration, Problem> {
    let duration = humantime::parse_duration(typed.trim()).ok().filter(|d| !d.is_zero());
    duration
        .ok_or_else(|| place.error("write a time above 0 with its unit, such as 30s, 55m or 2h"))
}

fn aws_profile(profile: &str) -> Source {
    let argv = [
        "aws",
        "configure",
        "export-credentials",
        "--profile",
        profile.trim(),
        "--format",
        "process",
    ];
    Source::Command { argv: argv.map(str::to_owned).to_vec(), refresh: None }
}

fn kind(entry: &mut shape::Credential, place: &Place) -> Result<Kind, Problem> {
    match (entry.oauth.take(), entry.github_app.take(), entry.aws.take()) {
        (None, None, None) => Ok(Kind::Fixed),
        (Some(oauth), None, None) => Ok(Kind::OAuth(OAuth {
            token_url: https_url(&oauth.token_url, &place.key("oauth").key("token_url"))?,
            client_id: oauth.client_id.0,
            grant: oauth.grant,
            scopes: OneOrMore::into_list(oauth.scopes),
        })),
        (None, Some(app), None) => github_app(app, &place.key("github_app")).map(Kind::GithubApp),
        (None, None, Some(_)) if cfg!(not(feature = "aws")) => {
            Err(place.key("aws").error("this standin was built without the `aws` feature"))
        }
        (None, None, Some(aws)) if aws.services.is_empty() => Err(place
            .key("aws")
            .error("list the services that may be called: `services: [bedrock]`")),
        (None, None, Some(aws)) => {
            let services = aws.services.iter().map(|name| name.trim().to_ascii_lowercase());
            Ok(Kind::Aws(Aws { services: services.collect() }))
        }
        _ => Err(place.error("a credential takes only one of `oauth`, `github_app` and `aws`")),
    }
}

fn github_app(app: shape::GithubApp, place: &Place) -> Result<GithubApp, Problem> {
    let installation: u64 = (app.installation_id.0.trim().parse())
        .map_err(|_| place.key("installation_id").error("write the installation's number"))?;
    // GitHub takes an empty limit as no limit.
    if app.repositories.as_ref().is_some_and(Vec::is_empty)
        || app.permissions.as_ref().is_some_and(|p| p.is_empty())
    {
        return Err(place.error(
            "`repositories` or `permissions` is empty: list some, or remove it to mean all",
        ));
    }
    if let Some((_, name)) = app.repositories.iter().flatten().find_map(|name| name.split_once('/'))
    {
        return Err(place
            .key("repositories")
            .error(format!("leave out the owner: write `{name}`")));
    }
    let api =
        app.api_url.as_deref().unwrap_or("https://api.github.com").trim().trim_end_matches('/');
    let token_url = format!("{api}/app/installations/{installation}/access_tokens");
    Ok(GithubApp {
        app_id: app.app_id.0,
        token_url: https_url(&token_url, &place.key("api_url"))?,
        repositories: app.repositories,
        permissions: app.permissions,
    })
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

fn inject(host: HostPattern, entry: shape::Inject, place: &Place) -> Result<Inject, Problem> {
    let scope = super::scope(host, entry.methods, entry.paths, place)?;
    let header = entry.header.map(|name| header_name(&name, &place.key("header"))).transpose()?;
    let inject = Inject::new(scope, header);
    check_inject(&inject.scope.host, [("username", &entry.username), ("git", &entry.git)], place)?;
    if entry.git.is_some() && inject.scope.host.single_host().is_none() {
        return Err(place
            .key("git")
            .error("git is set up for one host at a time: name it without a wildcard"));
    }
    let format = entry.format.map(|format| header_format(&format, &place.key("format")));
    Ok(Inject {
        id: super::id(entry.id, place)?,
        format: format.transpose()?.unwrap_or(inject.format),
        username: entry.username,
        query: entry.query.map(|name| name.trim().to_owned()),
        always: entry.always,
        git: entry.git,
        foreign: entry.foreign.unwrap_or(Foreign::Refuse),
        insecure_http: entry.insecure_http.unwrap_or(false),
        safe: entry.safe,
        ..inject
    })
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
    for (key, user) in users {
        if user.as_ref().is_some_and(|user| user.contains(|c: char| c == ':' || c.is_control())) {
            return Err(place.key(key).error("a user's name cannot hold `:` or a line break"));
        }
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
