//! Which of the host's variables the command gets.
//!
//! The policy's secrets are kept out for certain, under any name. The rest is a guess from names
//! and values, which errs towards withholding, since `--env` undoes it.

mod joining;

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
};

pub use self::joining::{
    JAVA_STORE_OPTIONS, Joining, git_settings, git_variables, setting_looks_secret,
};
use super::Error;
use crate::environment::Environment;

/// A part of a name, between underscores, that ends in one of these marks a secret: `PGPASSWORD`.
const SECRET_ENDINGS: &[&str] =
    &["APIKEY", "CREDENTIAL", "CREDENTIALS", "PASSPHRASE", "PASSWD", "PASSWORD", "SECRET", "TOKEN"];
/// These mark one only as a whole part, or `GIT_AUTHOR_NAME` and `PATH` would.
const SECRET_WORDS: &[&str] =
    &["AUTH", "COOKIE", "CREDS", "DSN", "JWT", "KEY", "KEYS", "PASS", "PAT", "SECRETS", "WEBHOOK"];
const SECRET_OPENINGS: &[&str] =
    &["AIza", "AKIA", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "sk-", "xoxb-", "xoxp-"];

/// What points at the host's proxies, sockets and trust, and would only mislead in the sandbox.
/// Compared without regard to case; a final `*` stands for any ending.
const HOST_ONLY: &[&str] = &[
    "ALL_PROXY",
    "CURL_CA_BUNDLE",
    "DBUS_SESSION_BUS_ADDRESS",
    "DOCKER_HOST",
    "GIT_CONFIG_COUNT",
    "GIT_CONFIG_KEY_*",
    "GIT_CONFIG_VALUE_*",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "SSH_AUTH_SOCK",
    "STANDIN_*",
];

/// A copy of `PATH`, from which a login shell in a private home gets it back.
pub const LOGIN_PATH: &str = "STANDIN_PATH";

pub struct Variables {
    /// The host's variables that look harmless. A container gets its image's instead.
    pub inherited: Environment,
    /// Placeholders, the proxy's settings, and what `--env` passes.
    pub given: Environment,
    /// What was left out because it looks like a secret.
    pub withheld: Vec<OsString>,
    /// What was left out because it is, names or contains one of the policy's secrets.
    pub secret: BTreeSet<OsString>,
    /// The host's values of the variables that are joined with standin's.
    pub(super) shared: Environment,
    /// What `--env` names.
    pub(super) passed: Vec<String>,
}

impl Variables {
    /// `sources` are the variables that the policy's secrets come from, and `ours` is what standin
    /// sets for the sandbox.
    pub fn sort(
        host: Environment,
        ours: Environment,
        sources: &[String],
        holds_secret: impl Fn(&[u8]) -> bool,
        passed: &[String],
    ) -> Result<Self, Error> {
        let is_source = |name: &OsStr| sources.iter().any(|source| name == source.as_str());
        let secret: BTreeSet<OsString> = host
            .iter()
            .filter(|(name, value)| is_source(name) || holds_secret(value.as_bytes()))
            .map(|(name, _)| name.clone())
            .collect();

        let is_shared = |name: &OsStr| match name.to_str().and_then(Joining::of) {
            Some(joining) => joining == Joining::Git || ours.contains_key(name),
            None => false,
        };
        let mut shared = host.clone();
        shared.retain(|name, _| is_shared(name) && !secret.contains(name));

        let mut given = ours.clone();
        for name in passed {
            let key = OsStr::new(name);
            match host.get(key) {
                _ if name.is_empty() || name.contains('=') => return Err(Error::NotAName),
                _ if secret.contains(key) => return Err(Error::SecretPassed(name.clone())),
                _ if is_shared(key) => continue,
                Some(value) if ours.get(key) == Some(value) => continue,
                _ if ours.contains_key(key) => return Err(Error::Reserved(name.clone())),
                None => return Err(Error::Unset(name.clone())),
                Some(value) => given.insert(key.into(), value.clone()),
            };
        }

        let (withheld, inherited): (Environment, Environment) = host
            .into_iter()
            .filter(|(name, _)| !given.contains_key(name) && !secret.contains(name))
            .filter(|(name, _)| !is_host_only(name))
            .partition(|(name, value)| looks_secret(name, value));
        let withheld = withheld.into_keys().collect();
        Ok(Self { inherited, given, withheld, secret, shared, passed: passed.to_vec() })
    }
}

fn is_host_only(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_uppercase();
    HOST_ONLY.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(opening) => name.starts_with(opening),
        None => name == *pattern,
    })
}

fn looks_secret(name: &OsStr, value: &OsStr) -> bool {
    let (name, value) = (name.to_string_lossy().to_ascii_uppercase(), value.to_string_lossy());
    let marks_secret = |part: &str| {
        SECRET_WORDS.contains(&part) || SECRET_ENDINGS.iter().any(|ending| part.ends_with(ending))
    };
    let by_name = name.split(|c: char| !c.is_ascii_alphabetic()).any(marks_secret)
        // `MYSQL_PWD`, but not `PWD`.
        || name.ends_with("_PWD");
    let by_value = SECRET_OPENINGS.iter().any(|opening| value.starts_with(opening))
        || value.contains("PRIVATE KEY-----")
        || has_url_with_login(&value);
    !value.is_empty() && (by_name || by_value)
}

/// A token can stand alone in the place of the user, so any login counts.
fn has_url_with_login(value: &str) -> bool {
    let mut after_schemes = value.split("://").skip(1);
    after_schemes.any(|rest| rest.split(['/', ' ']).next().is_some_and(|host| host.contains('@')))
}

/// The variables that name the bundle. npm's wins over a `cafile` in an `.npmrc`.
pub const TRUST_VARIABLES: [&str; 11] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_CAFILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
    "npm_config_cafile",
];

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(pairs: &[(&str, &str)]) -> Environment {
        pairs.iter().map(|(name, value)| (name.into(), value.into())).collect()
    }

    fn sort(passed: &[&str]) -> Result<Variables, Error> {
        let host = environment(&[
            ("ACME_KEY", "real"),
            ("VAULT_FILE", "/keys/acme"),
            ("COPY", "the real one"),
            ("NPM_TOKEN", "other"),
            ("all_proxy", "socks5://corporate"),
            ("https_proxy", "http://corporate"),
            ("EDITOR", "vi"),
        ]);
        let ours = environment(&[("ACME_KEY", "placeholder"), ("https_proxy", "http://standin")]);
        let sources = ["ACME_KEY", "VAULT_FILE"].map(String::from);
        let passed: Vec<String> = passed.iter().map(|name| name.to_string()).collect();
        let holds_secret = |value: &[u8]| value.windows(4).any(|part| part == b"real");
        Variables::sort(host, ours, &sources, holds_secret, &passed)
    }

    #[test]
    fn only_harmless_variables_are_inherited() {
        let variables = sort(&[]).unwrap();
        assert_eq!(variables.inherited, environment(&[("EDITOR", "vi")]));
        assert_eq!(variables.given[OsStr::new("ACME_KEY")], "placeholder");
        assert_eq!(variables.withheld, ["NPM_TOKEN"]);
    }

    #[test]
    fn env_passes_a_guess_but_never_a_secret_of_the_policy() {
        let variables = sort(&["NPM_TOKEN"]).unwrap();
        assert_eq!(variables.given[OsStr::new("NPM_TOKEN")], "other");
        assert!(variables.withheld.is_empty());

        assert!(matches!(sort(&["ACME_KEY"]), Err(Error::SecretPassed(_))));
        assert!(matches!(sort(&["COPY"]), Err(Error::SecretPassed(_))));
        assert!(matches!(sort(&["https_proxy"]), Err(Error::Reserved(_))));
        assert!(matches!(sort(&["ABSENT"]), Err(Error::Unset(_))));
        assert!(matches!(sort(&["A=b"]), Err(Error::NotAName)));
    }

    #[test]
    fn secrets_are_recognised_by_name_or_by_value() {
        for (name, value, expected) in [
            ("GITHUB_TOKEN", "x", true),
            ("PGPASSWORD", "x", true),
            ("MYSQL_PWD", "x", true),
            ("npm_config__auth", "x", true),
            ("STRIPE_KEY2", "x", true),
            ("DATABASE_URL", "postgres://app:hunter2@db/app", true),
            ("MODEL", "sk-made-up", true),
            ("SIGNER", "-----BEGIN EC PRIVATE KEY-----", true),
            ("GITHUB_TOKEN", "", false),
            ("PATH", "/bin", false),
            ("PWD", "/", false),
            ("GIT_AUTHOR_EMAIL", "a@b.example", false),
            ("MAX_THINKING_TOKENS", "1", false),
            ("XKB_KEYMAP", "us", false),
            ("REGISTRY", "https://npm.example/@scope", false),
        ] {
            assert_eq!(looks_secret(name.as_ref(), value.as_ref()), expected, "{name}={value}");
        }
    }
}
