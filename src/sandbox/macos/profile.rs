//! The Seatbelt profile, as a pure function of what the command may reach.
//!
//! Paths reach the profile as parameters and are never spliced into its text. A rule that names an
//! operation outranks one with a wildcard, and among equals the last that matches decides.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    path::{Path, PathBuf},
};

use super::files::{Files, Reach};

/// The parameter that names the command's terminal, which is made after the profile.
pub const TERMINAL: &str = "TERMINAL";
const BASE: &str = include_str!("base.sb");
const DEVICES: &str = include_str!("devices.sb");

pub struct Profile {
    text: String,
    /// The parameters `PATH0`, `PATH1` and so on.
    paths: Vec<PathBuf>,
}

impl Profile {
    pub fn of(files: &Files, proxy: u16, published: &BTreeSet<u16>) -> Self {
        let mut profile = Self { text: BASE.to_owned(), paths: Vec::new() };
        for port in [&proxy].into_iter().chain(published) {
            profile.line(format!(r#"(allow network-outbound (remote tcp "localhost:{port}"))"#));
        }
        for port in published {
            let local = format!(r#"(local tcp "localhost:{port}")"#);
            profile.line(format!("(allow network-bind network-inbound {local})"));
        }
        for folder in &files.own_sockets {
            let inside = profile.filter("subpath", folder);
            profile
                .line(format!("(allow network-bind network-inbound (local unix-socket {inside}))"));
            profile.line(format!("(allow network-outbound (remote unix-socket {inside}))"));
        }
        profile.rule("allow network-outbound", "literal", &files.signer);

        // In order, so that the rule for a path follows the rules for the folders around it.
        for (path, reach) in &files.reach {
            let rules: &[_] = match reach {
                Reach::None => &["deny file-read* file-write*"],
                Reach::Read => &["allow file-read*", "deny file-write*"],
                Reach::Write => &["allow file-read* file-write*"],
            };
            rules.iter().for_each(|rule| profile.rule(rule, "subpath", path));
        }
        for (rule, filter, paths) in [
            ("allow file-read-metadata", "literal", &files.on_the_way),
            ("allow file-read-data", "literal", &files.listed),
            ("deny file-write*", "subpath", &files.frozen),
            ("deny file-write-unlink", "literal", &files.pinned),
        ] {
            paths.iter().for_each(|path| profile.rule(rule, filter, path));
        }
        profile.text.push_str(DEVICES);
        profile
    }

    /// For `sandbox-exec`, up to the command.
    pub fn arguments(self) -> Vec<OsString> {
        let definitions = self.paths.into_iter().enumerate().map(|(number, path)| {
            OsString::from_iter([format!("-DPATH{number}=").into(), path.into_os_string()])
        });
        definitions.chain(["-p".into(), self.text.into(), "--".into()]).collect()
    }

    fn line(&mut self, line: String) {
        self.text.extend([&line, "\n"]);
    }

    fn rule(&mut self, rule: &str, filter: &str, path: &Path) {
        let filter = self.filter(filter, path);
        self.line(format!("({rule} {filter})"));
    }

    fn filter(&mut self, filter: &str, path: &Path) -> String {
        let number = self.paths.iter().position(|known| known == path).unwrap_or_else(|| {
            self.paths.push(path.to_owned());
            self.paths.len() - 1
        });
        format!(r#"({filter} (param "PATH{number}"))"#)
    }
}

#[cfg(test)]
mod tests;
