//! The variables that hold a list, which both the person and standin may need. The command gets both.

use std::{collections::BTreeSet, ffi::OsStr, net::IpAddr};

use ipnet::IpNet;

use super::{TRUST_VARIABLES, Variables, looks_secret};

/// What opens the share folder's trust store, whatever was set for another one.
pub const JAVA_STORE_OPTIONS: &str =
    "-Djavax.net.ssl.trustStoreType=JKS -Djavax.net.ssl.trustStorePassword=changeit";
const GIT_COUNT: &str = "GIT_CONFIG_COUNT";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Joining {
    /// A file of certificates. The bundle takes in the person's.
    Certificates,
    /// Numbered keys and values, and their count.
    Git,
    /// The hosts that are reached without the proxy.
    Hosts,
    /// Words, of which a later one wins.
    Options,
    /// A file of settings.
    Wget,
}

impl Joining {
    pub fn of(name: &str) -> Option<Self> {
        let is_git = ["GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_"].iter().any(|s| name.starts_with(s));
        match name {
            "no_proxy" | "NO_PROXY" => Some(Self::Hosts),
            "WGETRC" => Some(Self::Wget),
            _ if is_git || name == GIT_COUNT => Some(Self::Git),
            _ if TRUST_VARIABLES.contains(&name) => Some(Self::Certificates),
            _ if ["_OPTIONS", "_OPTS"].iter().any(|end| name.ends_with(end)) => Some(Self::Options),
            _ => None,
        }
    }
}

/// The pairs that git would read from these variables.
pub fn git_settings(variable: impl Fn(&str) -> Option<String>) -> Vec<(String, String)> {
    const MAX_COUNT: usize = 10_000;
    let count = variable(GIT_COUNT).and_then(|count| count.trim().parse().ok()).unwrap_or(0);
    let pair = |n| {
        variable(&format!("GIT_CONFIG_KEY_{n}")).zip(variable(&format!("GIT_CONFIG_VALUE_{n}")))
    };
    (0..MAX_COUNT.min(count)).filter_map(pair).collect()
}

pub fn git_variables(settings: &[(String, String)]) -> Vec<(String, String)> {
    let numbered = settings.iter().enumerate().flat_map(|(n, (key, value))| {
        [
            (format!("GIT_CONFIG_KEY_{n}"), key.clone()),
            (format!("GIT_CONFIG_VALUE_{n}"), value.clone()),
        ]
    });
    let count = (!settings.is_empty()).then(|| (GIT_COUNT.to_owned(), settings.len().to_string()));
    numbered.chain(count).collect()
}

impl Variables {
    /// Adds the person's values to standin's. Unless the command `inherits` the host's variables,
    /// only those that `--env` names count. Gives the names of those that lost a part which looks
    /// like a secret.
    pub fn join(&mut self, inherits: bool, proxied: &[String]) -> BTreeSet<String> {
        let mut trimmed = BTreeSet::new();
        let mut joined = Vec::new();
        let names = self.given.keys().filter_map(|name| name.to_str()).filter(|n| *n != GIT_COUNT);
        for name in names.chain([GIT_COUNT]) {
            let Some(joining) = Joining::of(name) else { continue };
            let is_passed = self.passed.iter().any(|passed| match joining {
                Joining::Options => passed == name,
                _ => Joining::of(passed) == Some(joining),
            });
            if !inherits && !is_passed {
                continue;
            }
            let mut may_pass = |key: &str, value: &str| {
                let is_doubtful = !is_passed && setting_looks_secret(key, value);
                trimmed.extend(is_doubtful.then(|| name.to_owned()));
                !is_doubtful
            };
            let text = |value: &OsStr| value.to_string_lossy().into_owned();
            let theirs = |name: &str| self.shared.get(OsStr::new(name)).map(|value| text(value));
            let ours = |name: &str| self.given.get(OsStr::new(name)).map(|value| text(value));
            let own = ours(name).unwrap_or_default();
            match joining {
                Joining::Options => joined.extend(
                    theirs(name).map(|theirs| (name.to_owned(), options(&theirs, &own, may_pass))),
                ),
                Joining::Hosts => {
                    let theirs = ["no_proxy", "NO_PROXY"].map(|n| theirs(n).unwrap_or_default());
                    joined.push((name.to_owned(), hosts(&theirs.join(","), &own, proxied)));
                }
                Joining::Git if name == GIT_COUNT => {
                    let mut settings = git_settings(theirs);
                    // Another proxy cannot be reached from the sandbox.
                    settings
                        .retain(|(key, value)| !key.ends_with(".proxy") && may_pass(key, value));
                    settings.extend(git_settings(ours));
                    joined.extend(git_variables(&settings));
                }
                Joining::Git | Joining::Certificates | Joining::Wget => {}
            }
        }
        self.given.extend(joined.into_iter().map(|(name, value)| (name.into(), value.into())));
        trimmed
    }
}

pub fn setting_looks_secret(key: &str, value: &str) -> bool {
    let lower = format!("{key}={value}").to_ascii_lowercase();
    let last_part = key.rsplit('.').next().unwrap_or(key);
    looks_secret(last_part.as_ref(), value.as_ref())
        || super::has_url_with_login(key)
        || ["header=", "password=", "authorization"].iter().any(|mark| lower.contains(mark))
}

fn options(theirs: &str, ours: &str, mut may_pass: impl FnMut(&str, &str) -> bool) -> String {
    let words = shlex::split(theirs).unwrap_or_else(|| vec![theirs.to_owned()]);
    let kept = words.iter().filter(|word| {
        let (key, value) = word.split_once('=').unwrap_or(("", word));
        // Settings for another trust store would keep Java from opening ours.
        !key.starts_with("-Djavax.net.ssl.trustStore") && may_pass(key, value)
    });
    let kept: Vec<_> = kept.collect();
    // Java and Node both read double quotes.
    let quote =
        |word: &&String| if word.contains(' ') { format!("\"{word}\"") } else { word.to_string() };
    let theirs = match kept.len() == words.len() {
        true => theirs.to_owned(),
        false => Vec::from_iter(kept.iter().map(quote)).join(" "),
    };
    format!("{theirs} {ours}").trim().to_owned()
}

/// An entry that covers a host of the policy's would take that host away from the proxy.
fn hosts(theirs: &str, ours: &str, proxied: &[String]) -> String {
    let diverts = |entry: &str| {
        let name = entry.trim_start_matches(['*', '.']).to_ascii_lowercase();
        let name =
            name.split_once(':').filter(|(_, port)| !port.contains(':')).map_or(&*name, |s| s.0);
        let network = name.parse::<IpNet>().ok();
        let covers = |host: &String| {
            host.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
                || network
                    .zip(host.parse::<IpAddr>().ok())
                    .is_some_and(|(net, ip)| net.contains(&ip))
        };
        name.is_empty() || proxied.iter().any(covers)
    };
    let mut list: Vec<_> = ours.split(',').filter(|entry| !entry.is_empty()).collect();
    for entry in theirs.split([',', ' ']).filter(|entry| !diverts(entry)) {
        if !list.contains(&entry) {
            list.push(entry);
        }
    }
    list.join(",")
}
