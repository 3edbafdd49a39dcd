//! Finds the logins in a package manager's settings. Pure.

use std::sync::LazyLock;

use base64::prelude::*;
use percent_encoding::percent_decode_str;
use regex::Regex;
use secrecy::SecretString;

use super::tool::{as_in_variable, group, pattern};
use crate::environment::Variables;

/// A URL's user that is this long, and has no password, is taken for a token.
const SHORTEST_TOKEN: usize = 16;

/// Which registries a login is for.
#[derive(Debug, Clone, PartialEq)]
pub enum Owner {
    /// A URL without its scheme, and what is beneath it.
    Address(String),
    /// The registry that the tool calls so.
    Name(String),
    /// Those on this host.
    Machine(String),
}

#[derive(Debug)]
pub struct Login {
    pub owner: Owner,
    /// With a user, the secret is a password.
    pub user: Option<String>,
    pub secret: Option<SecretString>,
    /// The variable that the setting takes its secret from.
    pub variable: Option<String>,
    /// The header's value, if the secret is already encoded for it.
    pub format: Option<&'static str>,
}

pub fn in_settings(text: &str, patterns: &[String], variables: Variables<'_>) -> Vec<Login> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    let text = zeroize::Zeroizing::new(Vec::from_iter(lines).join("\n"));
    let mut logins = in_urls(&text);
    let first_named = logins.len();
    for find in patterns.iter().filter(|_| text.contains('=')).map(|text| pattern(text)) {
        for found in find.captures_iter(&text) {
            let owner = match found.name("at") {
                Some(at) => Owner::Address(at.as_str().to_owned()),
                None => Owner::Name(as_in_variable(group(&found, "name"))),
            };
            let known = (first_named..logins.len()).find(|at| logins[*at].owner == owner);
            let position = known.unwrap_or_else(|| {
                logins.push(Login::of(owner));
                logins.len() - 1
            });
            for part in find.capture_names().flatten() {
                logins[position].take(part, group(&found, part), variables);
            }
        }
    }
    logins
}

impl Login {
    fn of(owner: Owner) -> Self {
        Self { owner, user: None, secret: None, variable: None, format: None }
    }

    fn take(&mut self, part: &str, written: &str, variables: Variables<'_>) {
        let written = written.trim().trim_matches(['"', '\'']);
        let variable = written.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        let variable = variable.map(|name| name.trim_end_matches('?'));
        let Some(value) = variable.map_or(Some(written.to_owned()), variables) else { return };
        let decoded = || String::from_utf8(BASE64_STANDARD.decode(&value).ok()?).ok();
        match part {
            "token" | "password" => {
                self.secret = Some(value.into());
                self.variable = variable.map(str::to_owned);
                if part == "password" {
                    self.user.get_or_insert_default();
                }
            }
            // A token is sent in preference to a password.
            _ if self.secret.is_some() => {}
            "user" => self.user = Some(value),
            "password_base64" => self.secret = decoded().map(Into::into),
            "pair_base64" => {
                if let Some((user, password)) = decoded().as_ref().and_then(|it| it.split_once(':'))
                {
                    (self.user, self.secret) = (Some(user.to_owned()), Some(password.into()));
                }
            }
            _ => {}
        }
    }
}

fn in_urls(text: &str) -> Vec<Login> {
    static URL: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"://([^/: \n]*):?([^/ \n]*)@([^ \r\n,|?"']+)"#));
    let decoded = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let login = |(_, [user, password, at]): (&str, [&str; 3])| {
        let (owner, user) = (Owner::Address(at.to_owned()), decoded(user));
        let is_token = user.len() >= SHORTEST_TOKEN && !user.contains('@');
        match password {
            "" => is_token.then(|| Login {
                secret: Some(BASE64_STANDARD.encode(user + ":").into()),
                format: Some("Basic %s"),
                ..Login::of(owner)
            }),
            _ => Some(Login {
                user: Some(user),
                secret: Some(decoded(password).into()),
                ..Login::of(owner)
            }),
        }
    };
    URL.captures_iter(text).filter_map(|found| login(found.extract())).collect()
}

/// A `default` entry is left out: it names no host.
pub fn in_netrc(text: &str) -> Vec<Login> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut words = lines.flat_map(str::split_whitespace).map(|word| word.trim_matches('"'));
    let mut logins: Vec<Login> = Vec::new();
    while let Some((key, value)) = words.next().zip(words.next()) {
        match (key, logins.last_mut()) {
            ("default" | "macdef", _) => break,
            ("machine", _) => logins.push(Login {
                user: Some(String::new()),
                ..Login::of(Owner::Machine(value.to_ascii_lowercase()))
            }),
            ("login", Some(login)) => login.user = Some(value.to_owned()),
            ("password", Some(login)) => login.secret = Some(value.into()),
            _ => {}
        }
    }
    logins
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    fn brief(logins: Vec<Login>) -> Vec<String> {
        let brief = |Login { owner, user, secret, .. }: Login| {
            Some(format!(
                "{owner:?} {} {}",
                user.as_deref().unwrap_or("-"),
                secret?.expose_secret()
            ))
        };
        logins.into_iter().filter_map(brief).collect()
    }

    #[test]
    fn each_way_of_writing_a_login_is_read() {
        for (tool, text, expected) in [
            (
                "npm",
                "//a/b/:_authToken = \"key\" \r\n;//c/:_authToken=old",
                r#"Address("a/b/") - key"#,
            ),
            ("npm", "//a/:_authToken=${SET}\n//b/:_authToken=${UNSET}", r#"Address("a/") - set"#),
            ("npm", "//a:81/:_auth=bWU6cHc=", r#"Address("a:81/") me pw"#),
            ("npm", "//a/:_password=cHc=\n//a/:username=me", r#"Address("a/") me pw"#),
            (
                "pip",
                "index-url = https://m%40e:p%2Fw@a/simple\r\n",
                r#"Address("a/simple") m@e p/w"#,
            ),
            (
                "uv",
                "UV_INDEX_MY_OWN_PASSWORD=pw\nUV_INDEX_MY_OWN_USERNAME=me",
                r#"Name("MY_OWN") me pw"#,
            ),
            (
                "cargo",
                "[registries.a]\n[registries.my-own]\r\ntoken = 'key' # new",
                r#"Name("MY_OWN") - key"#,
            ),
            (
                "go",
                "GOPROXY=https://me@a,https://aaaaaaaaaaaaaaaaa@b",
                r#"Address("b") - YWFhYWFhYWFhYWFhYWFhYWE6"#,
            ),
        ] {
            let tool = super::super::tool::all().into_iter().find(|it| it.name == tool).unwrap();
            let variables = |name: &str| (name == "SET").then(|| "set".to_owned());
            assert_eq!(brief(in_settings(text, &tool.logins, &variables)), [expected], "{text}");
        }
        let netrc = "# old\nmachine A\n login me\n password pw\ndefault login all password any";
        assert_eq!(brief(in_netrc(netrc)), [r#"Machine("a") me pw"#]);
    }
}
