//! Takes the tokens out of a package manager's settings, and leaves the rest.
//!
//! The formats differ (INI, YAML, Java's properties, XML), but each puts a name before its value.
//! In doubt a line goes, and so do comments, where old tokens end up.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::sandbox::variables::setting_looks_secret;

/// A setting whose name ends in one of these, in any case, holds a secret.
const SECRET_ENDINGS: &[&str] = &[
    "_auth",
    "credentials",
    "ident",
    "key",
    "otp",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "pat",
    "pwd",
    "secret",
    "token",
];

pub struct Stripped {
    pub text: String,
    pub had_tokens: bool,
}

/// A secret setting stays if its value `is_harmless`, as a placeholder is.
pub fn without_tokens(text: &str, is_harmless: impl Fn(&str) -> bool) -> Stripped {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [
            // A colon ends a name, except within a scope's or a URL's.
            r#"^[#;\s]*(?:(\w[\w.-]*):|(\S+?)["']?(?:\s*=|:?\s|:$))(.*)$"#,
            r"://([^/\s]+)@",
            // Maven's `value` is that of an HTTP header.
            r"(?i)<([\w.-]*(?:password|passphrase|token|secret|key)|value)>((?s:<!\[CDATA\[.*?\]\]>)|[^<]*)</",
        ]
        .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
    });
    let [setting, login, element] = &*PATTERNS;
    let mut had_tokens = false;
    let mut is_token = |value: &str| {
        let is_token = !is_harmless(value.trim().trim_matches(['"', '\'']));
        had_tokens |= is_token;
        is_token
    };

    let text = login.replace_all(text.trim_start_matches('\u{feff}'), |found: &Captures| {
        let password = found[1].rsplit(':').next().unwrap_or_default();
        if is_token(password) { "://".to_owned() } else { found[0].to_owned() }
    });
    if text.trim_start().starts_with('<') {
        let text = element.replace_all(&text, |found: &Captures| match is_token(&found[2]) {
            true => format!("<{}></", &found[1]),
            false => found[0].to_owned(),
        });
        return Stripped { text: text.into_owned(), had_tokens };
    }

    let mut kept = String::new();
    // The indent of a secret setting, and whether its last line ended in a backslash.
    let mut dropping = None;
    for whole in text.split_inclusive(['\n', '\r']) {
        let (line, indent) = (whole.trim(), whole.len() - whole.trim_start().len());
        let found = setting.captures(line).map(|found| found.extract().1);
        let is_continued = dropping.is_some_and(|(outer, joined)| joined || indent > outer);
        if line.is_empty() {
            kept.push_str(whole);
        } else if is_continued {
            dropping = dropping.map(|(outer, _)| (outer, line.ends_with('\\')));
        } else if found.is_some_and(|[name, value]| is_secret(name) && is_token(value)) {
            dropping = Some((indent, line.ends_with('\\')));
        } else {
            dropping = None;
            let is_understood = found.is_some() || indent > 0 || line.starts_with('[');
            if is_understood && !line.starts_with(['#', ';']) {
                kept.push_str(whole);
            }
        }
    }
    Stripped { text: kept, had_tokens }
}

/// Keeps these tables of a TOML file, without any setting that may hold a token.
pub fn only_tables(text: &str, tables: &[&str]) -> Option<String> {
    let mut all: toml::Table = text.trim_start_matches('\u{feff}').parse().ok()?;
    all.retain(|name, value| tables.contains(&name) && drop_tokens(value));
    toml::to_string(&all).ok()
}

/// Whether what is left of the value can be shown.
fn drop_tokens(value: &mut toml::Value) -> bool {
    match value {
        toml::Value::Table(table) => {
            table.retain(|name, value| !(value.is_str() && is_secret(name)) && drop_tokens(value));
        }
        toml::Value::Array(items) => items.retain_mut(drop_tokens),
        toml::Value::String(text) => return !setting_looks_secret("", text),
        _ => {}
    }
    true
}

fn is_secret(name: &str) -> bool {
    let name = name.trim_end_matches("[]").to_ascii_lowercase();
    SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_tables_stay_and_no_token_in_them() {
        let text = "\u{feff}[tools]\r\ngo = '1' # SECRET\n[env]\nA = 'SECRET'\n[registries]\n\
            a = { index = 'kept', token = 'SECRET', mirror = 'https://me:SECRET@a.example' }\n";
        let kept = only_tables(text, &["registries", "tools"]).unwrap();
        assert_eq!(kept, "[registries.a]\nindex = \"kept\"\n\n[tools]\ngo = \"1\"\n");
    }

    #[test]
    fn tokens_go_and_settings_stay() {
        for (text, expected) in [
            (
                "@acme:registry=https://npm.example/\n//npm.example:8443/:_authToken=SECRET\nignore-scripts=true",
                "@acme:registry=https://npm.example/\nignore-scripts=true",
            ),
            ("\u{feff}_auth = SECRET==\r\nalways-auth=true\r\n", "\nalways-auth=true\r\n"),
            ("//a/:_password=\"SECRET\"\n; old: SECRET\n#_authToken=SECRET\nSECRET\n", ""),
            ("registry=https://me:SECRET@x@npm.example/@a\n", "registry=https://npm.example/@a\n"),
            ("//a/:_authToken=kept\n//b/:_AUTHTOKEN=SECRET\n", "//a/:_authToken=kept\n"),
            ("[pypi]\npassword =\n  SECRET\nusername: me\n", "[pypi]\nusername: me\n"),
            ("[a]\npassword:SECRET\n  SECRET\n", "[a]\n"),
            ("a:\n  npmAuthToken: SECRET\n  b:\n    - c\n", "a:\n  b:\n    - c\n"),
            ("\"//a/:_authToken\" \"SECRET\"\nb true\n", "b true\n"),
            ("signing.key=SECRET\\\nSECRET=\nb=c\n", "b=c\n"),
            (
                "<a><id>b</id><password>\nSECRET</password></a>",
                "<a><id>b</id><password></password></a>",
            ),
        ] {
            let stripped = without_tokens(text, |value| value == "kept");
            assert_eq!((stripped.text.as_str(), stripped.had_tokens), (expected, true), "{text}");
        }
        assert!(!without_tokens("# a note\nregistry=https://npm.example/\n", |_| false).had_tokens);
    }
}
