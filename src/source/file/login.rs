//! Reads a credential's `login`, and gives the entries that any sign-in brings with it.

use std::num::NonZeroU16;
use std::path::{Component, Path};

use url::Url;

use super::shape::{OneOrMore, login::Written};
use crate::{
    policy::{Credential, Effect, HostPattern, Inject, Login, LoginFile, Ports, Rule},
    source::{Draft, Place, Placed, Problem, Problems},
};

/// Where a sign-in's access token buys a lasting key, which would come back to the sandbox.
const KEY_MINTS: [(&str, &str); 1] =
    [("api.anthropic.com", "/api/oauth/claude_cli/create_api_key/**")];
const FILLED_IN: [&str; 6] =
    ["access_token", "refresh_token", "id_token", "expires_at", "scopes", "now"];

impl Written {
    pub fn read(
        self,
        token_url: Option<Url>,
        place: &Place,
        found: &mut Problems,
    ) -> Option<Login> {
        let unless = OneOrMore::into_list(self.unless).into_iter().filter_map(|name| {
            found.keep(super::service_name(&name).map_err(|why| place.key("unless").error(why)))
        });
        let unless = unless.collect();
        let file =
            (self.file).and_then(|it| found.keep(file(&it.path, it.text, &place.key("file"))));
        let callback_port = self.callback_port.map(NonZeroU16::get);
        Some(Login { callback_port, unless, file, ..Login::new(token_url?) })
    }
}

pub fn file(path: &str, template: String, place: &Place) -> Result<LoginFile, Problem> {
    let is_inside = |path: &&Path| {
        path.file_name().is_some() && path.components().all(|it| matches!(it, Component::Normal(_)))
    };
    let path =
        path.trim().strip_prefix("~/").map(Path::new).filter(is_inside).ok_or_else(|| {
            place
                .key("path")
                .error("write a file under the home folder, such as ~/.coder/auth.json")
        })?;
    let is_known = |piece: &str| {
        let name = piece.split_once("}}").map_or("", |(name, _)| name.trim());
        FILLED_IN.contains(&name) || name.starts_with("claim.")
    };
    if !template.split("{{").skip(1).all(is_known) {
        let names = FILLED_IN.join(", ");
        return Err(
            place.error(format!("between {{{{ and }}}} write one of {names} and claim.NAME"))
        );
    }
    Ok(LoginFile { path: path.to_owned(), template })
}

/// The entry that allows the token endpoint, and has each request to its host looked at.
pub fn endpoint(login: &Login, place: &Place) -> Result<Inject, Problem> {
    let url = &login.token_url;
    // Port 80 too, where nothing is sent: another rule may allow it, and its reply must not pass.
    let host = HostPattern::parse(url.authority(), &Ports::of(&[443, 80])).ok();
    let host = host.filter(|host| !host.is_wildcard() && !url.path().contains('*'));
    let host = host.ok_or_else(|| place.error("name one token endpoint, with no wildcard"))?;
    let scope =
        super::scope(host, Some(vec!["POST".into()]), Some(vec![url.path().into()]), place)?;
    Ok(Inject { is_token_endpoint: true, safe: true, ..Inject::new(scope, None) })
}

/// Denies the known paths at which the sign-in's token would mint a key.
pub fn deny_key_mints(draft: &mut Draft, credential: &Credential, place: &Place) {
    for (host, path) in KEY_MINTS {
        if let Ok(host) = HostPattern::parse(host, &Ports::any())
            && credential.key_entries().any(|inject| inject.scope.host.overlaps(&host))
            && let Ok(scope) = super::scope(host, None, Some(vec![path.into()]), place)
        {
            let item = Rule { name: "mints-a-key".into(), ..Rule::new(Effect::Deny, scope) };
            draft.rules.push(Placed { item, place: place.clone() });
        }
    }
}
