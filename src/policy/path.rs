//! Paths, and the different ways in which origins read them.
//!
//! A path has a strict reading (RFC 3986 6.2.2: unreserved escapes decoded) and a loose one, as
//! the most forgiving origin would take it. An entry that grants something must match both, and
//! one that restricts needs only either, so no spelling gains anything. Paths are never repaired:
//! what goes upstream is what the client sent.

pub(super) mod glob;

use std::{fmt::Write, sync::Arc};

const MAX_PATTERN: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    No,
    OneReading,
    EveryReading,
}

/// The path of a request, without its query.
#[derive(Debug)]
pub struct RequestPath {
    strict: String,
    loose: String,
    /// Why no pattern can be trusted with it, if so.
    pub(super) doubt: Option<&'static str>,
}

impl RequestPath {
    pub fn new(sent: &str) -> Self {
        let (strict, decoded) = (strictly(sent), decoded(sent));
        let loose = without_parameters(&decoded);
        let doubt = if loose.split('/').any(|segment| matches!(segment, "." | "..")) {
            Some("its path has a dot segment")
        } else if loose.contains("//") {
            Some("its path has a doubled slash")
        } else if decoded.contains("%0") || decoded.contains("%1") {
            Some("its path has a control character")
        } else if decoded.contains(';') && slashes(&decoded) != slashes(sent) {
            Some("its path has both a `;` and an encoded slash")
        } else {
            None
        };
        Self { strict, loose, doubt }
    }

    /// The path as patterns see it.
    pub fn as_str(&self) -> &str {
        &self.strict
    }

    /// Whether the readings differ in more than case.
    pub(super) fn has_two_readings(&self) -> bool {
        !self.strict.eq_ignore_ascii_case(&self.loose)
    }

    /// Each that differs.
    pub fn readings(&self) -> impl Iterator<Item = &str> {
        let loose = (self.loose != self.strict).then_some(&*self.loose);
        std::iter::once(&*self.strict).chain(loose)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PathPattern {
    text: Arc<str>,
    loose: Arc<str>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    #[error("a path starts with `/`: write `/{0}`")]
    Relative(String),
    #[error("the query is not matched: write `{0}`")]
    Query(String),
    #[error("a path has at most {MAX_PATTERN} characters")]
    TooLong,
    #[error("no request could match it, because {0}")]
    Unmatchable(&'static str),
}

impl PathPattern {
    pub fn parse(typed: &str) -> Result<Self, PathError> {
        let typed = typed.trim();
        if !typed.starts_with('/') {
            return Err(PathError::Relative(typed.to_owned()));
        }
        if let Some((path, _)) = typed.split_once(['?', '#']) {
            return Err(PathError::Query(path.to_owned()));
        }
        let path = RequestPath::new(typed);
        if path.strict.len() > MAX_PATTERN {
            return Err(PathError::TooLong);
        }
        match path.doubt {
            Some(why) => Err(PathError::Unmatchable(why)),
            None => {
                Ok(Self { text: path.strict.into(), loose: without_last_slash(&path.loose).into() })
            }
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether it is the same as `other`, or is `/a/**` above it.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let below = self.text.strip_suffix("/**").and_then(|top| other.text.strip_prefix(top));
        self.text == other.text
            || below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// For each reading, pieces of text that a path must contain to match it.
    pub(super) fn literals(&self) -> [impl Iterator<Item = &str>; 2] {
        [glob::literals(&self.text), glob::literals(&self.loose)]
    }

    pub(super) fn fit(&self, path: &RequestPath) -> Fit {
        let loosely = glob::matches(&self.loose, &path.loose)
            || glob::matches(&self.loose, without_last_slash(&path.loose));
        match (glob::matches(&self.text, &path.strict), loosely) {
            (true, true) if path.doubt.is_none() => Fit::EveryReading,
            (false, false) => Fit::No,
            _ => Fit::OneReading,
        }
    }
}

fn without_last_slash(path: &str) -> &str {
    path.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(path)
}

fn slashes(path: &str) -> usize {
    path.matches('/').count()
}

fn strictly(path: &str) -> String {
    unescape(path, |byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte))
}

/// Twice, as behind a gateway that decodes too. An encoded `*` must not become a wildcard.
fn decoded(path: &str) -> String {
    let printable = |byte: u8| byte.is_ascii_graphic() && byte != b'*';
    unescape(&unescape(path, printable), printable).replace('\\', "/").to_ascii_lowercase()
}

/// Servlet containers drop `;name=value` from each segment.
fn without_parameters(path: &str) -> String {
    let segments = path.split('/').map(|segment| segment.split(';').next().unwrap_or(segment));
    segments.collect::<Vec<_>>().join("/")
}

/// Decodes the escapes of the bytes that `decodes` picks, and spells all others one way.
fn unescape(path: &str, decodes: impl Fn(u8) -> bool) -> String {
    let mut text = String::with_capacity(path.len());
    let mut rest = path.as_bytes();
    while let [first, after @ ..] = rest {
        let mut escaped = [0];
        let is_escape = *first == b'%'
            && after.get(..2).is_some_and(|hex| hex::decode_to_slice(hex, &mut escaped).is_ok());
        let (byte, plain) = match is_escape {
            true => (escaped[0], decodes(escaped[0])),
            false => (*first, first.is_ascii_graphic()),
        };
        rest = &after[if is_escape { 2 } else { 0 }..];
        if plain {
            text.push(char::from(byte));
        } else {
            let _ = write!(text, "%{byte:02X}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::{Fit::*, *};

    #[test]
    fn a_path_fits_by_one_reading_or_by_both() {
        for (pattern, path, expected) in [
            ("/a", "/a", EveryReading),
            ("/a", "/%61", EveryReading),
            ("/a", "/a/b", No),
            ("/a", "/A", OneReading),
            ("/a", "/a/", OneReading),
            ("/a/", "/a/", EveryReading),
            ("/a", "/a;x=1", OneReading),
            ("/", "/", EveryReading),
            ("/a/*", "/a/b", EveryReading),
            ("/a/*", "/a/b/c", No),
            ("/a/*", "/a/b%2Fc", OneReading),
            ("/a/**", "/a", EveryReading),
            ("/a/**", "/a/", EveryReading),
            ("/a/**", "/a/b/c/", EveryReading),
            ("/a/**", "/ab", No),
            ("/a/**", "/a/@scope%2fname", EveryReading),
            ("/a/**", "/a%2fb", OneReading),
            ("/a/**", "/a%252fb", OneReading),
            ("/a/**", "/a\\b", OneReading),
            ("/a/**", "/a/../b", OneReading),
            ("/**", "/", EveryReading),
            ("/**", "/a/b", EveryReading),
            ("/**/pack", "/a/b.git/pack", EveryReading),
            ("/a/**/z", "/a/z", EveryReading),
            ("/a/**.json", "/a/b/c.json", EveryReading),
            ("/a/**.json", "/a/c.json", EveryReading),
            ("/p/group%2Frepo/**", "/p/group%2frepo/issues", EveryReading),
            ("/m/*:generate", "/m/x%3Agenerate", OneReading),
            ("/bücher", "/b%c3%bccher", EveryReading),
            ("/[a]{b,c}", "/[a]{b,c}", EveryReading),
            ("/[a]", "/a", No),
            ("/a%2Ab", "/axb", No),
        ] {
            let (pattern, path) = (PathPattern::parse(pattern).unwrap(), RequestPath::new(path));
            assert_eq!(pattern.fit(&path), expected, "{pattern:?} {path:?}");
        }
    }

    #[test]
    fn paths_that_origins_resolve_differently_are_doubted() {
        for path in [
            "/a/../b",
            "/a/./b",
            "/a/%2e%2E/b",
            "/a/..;/b",
            "/a/..%2fb",
            "/a//b",
            "/a%00",
            "/a;%2fx/b",
        ] {
            assert!(RequestPath::new(path).doubt.is_some(), "{path}");
        }
        for path in ["/a/b..c/.well-known", "/@scope%2fname", "/a%20b", "/a;v=1"] {
            assert_eq!(RequestPath::new(path).doubt, None, "{path}");
        }
    }
}
