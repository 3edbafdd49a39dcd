//! Recognises a header value that is a placeholder and nothing more. One with room for a second
//! key beside the placeholder is not ours: the origin might use the other.

use std::ops::Range;

use base64::prelude::*;
use http::{HeaderName, HeaderValue, header::COOKIE};

use super::basic;
use crate::{
    credential::{Placeholders, Unavailable, encode::header_value, mask::Sought},
    policy::Destination,
};

/// A scheme or filler word this long could be a key itself.
const SHORTEST_KEY: usize = 16;

#[derive(Debug)]
pub enum Shape {
    /// The placeholder is at this range of the value.
    Plain(Range<usize>),
    /// It is at this range of the decoded `user:password`.
    Basic(Vec<u8>, Range<usize>),
}

impl Shape {
    /// Whose placeholder the `value` of this header is.
    pub fn read(
        header: &HeaderName,
        value: &[u8],
        placeholders: &Placeholders,
        destinations: &[Destination<'_>],
    ) -> Option<(usize, Self)> {
        let entries = |position| {
            destinations.iter().filter(move |entry| entry.position == position).map(|e| e.inject)
        };
        if let Some((position, at)) = placeholders.find(value).next() {
            let (before, after) = (&value[..at.start], &value[at.end..]);
            let formats = (entries(position).filter(|entry| entry.header == header))
                .filter_map(|entry| entry.format.split_once("%s"))
                .map(|(before, after)| (before.as_bytes(), after.as_bytes()));
            // A format that says which cookie or parameter is the key rules out every other.
            let is_another_field = formats.clone().any(|(before, _)| before.contains(&b'='))
                && (header == COOKIE || before.contains(&b'='))
                && !formats.clone().any(|(named, _)| field(named) == field(before));
            // Cookies have no scheme, and origins disagree on whether a space ends one.
            let is_torn_cookie = header == COOKIE && before.contains(&b' ');
            let is_alone = formats.clone().any(|format| format == (before, after))
                || (is_bare_scheme(before, after) && !is_another_field && !is_torn_cookie);
            return is_alone.then_some((position, Self::Plain(at)));
        }
        let pair = decode_basic(value).filter(|pair| header != COOKIE && has_two_halves(pair))?;
        let (position, at) = placeholders.find(&pair).next()?;
        let colon = pair.iter().position(|byte| *byte == b':')?;
        // Some origins take the user for the key, and others the password.
        let user = &pair[..colon];
        let mut named = entries(position).flat_map(|entry| entry.username.iter().chain(&entry.git));
        let is_no_key = user.len() < SHORTEST_KEY
            || user.contains(&b'@')
            || named.any(|name| name.as_bytes() == user);
        let is_alone = (at == (colon + 1..pair.len()) && is_no_key)
            || (at == (0..colon) && pair.len() - colon <= SHORTEST_KEY);
        is_alone.then_some((position, Self::Basic(pair, at)))
    }

    pub fn fill(
        &self,
        value: &[u8],
        secret: &[u8],
        sought: &Sought,
    ) -> Result<HeaderValue, Unavailable> {
        match self {
            Self::Plain(at) => header_value(&[&value[..at.start], secret, &value[at.end..]]),
            Self::Basic(pair, at) => basic(&[&pair[..at.start], secret, &pair[at.end..]], sought),
        }
    }
}

/// The `name` that `before` ends with, as `name=` or `name="`.
fn field(before: &[u8]) -> Option<&[u8]> {
    let named = before.strip_suffix(b"\"").unwrap_or(before).strip_suffix(b"=")?;
    named.rsplit(|byte| b" ,;".contains(byte)).next()
}

/// Some origins split Basic at its last colon, or read it by lines or as a C string.
fn has_two_halves(pair: &[u8]) -> bool {
    memchr::memchr_iter(b':', pair).count() == 1 && !pair.iter().any(u8::is_ascii_control)
}

/// `KEY`, `Scheme KEY`, `Scheme name=KEY` and `Scheme name="KEY"` (RFC 9110 11.4).
fn is_bare_scheme(before: &[u8], after: &[u8]) -> bool {
    let (before, closer) =
        before.strip_suffix(b"\"").map_or((before, &b""[..]), |rest| (rest, b"\""));
    let (words, most) = match before {
        [] => return after == closer,
        [words @ .., b' '] => (words, 1),
        [words @ .., b'='] => (words, 2),
        _ => return false,
    };
    let mut words = words.split(|byte| *byte == b' ').filter(|word| !word.is_empty());
    after == closer && words.by_ref().take(most).all(is_word) && words.next().is_none()
}

/// Whether a cookie ends where it seems to, and cannot run on into the next.
pub fn is_closed_cookie(value: &[u8]) -> bool {
    memchr::memchr_iter(b'"', value).count().is_multiple_of(2) && !value.contains(&b'\\')
}

/// Whether a value is empty or only a scheme, as clients send when they have no key.
pub fn holds_no_key(value: &[u8]) -> bool {
    ["", "bearer", "token", "basic"]
        .iter()
        .any(|word| value.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}

/// Words such as `Bearer`, `OAuth2` and `Zoho-oauthtoken`.
fn is_word(word: &[u8]) -> bool {
    let (short, has_digits) = (word.len() < SHORTEST_KEY, word.iter().any(u8::is_ascii_digit));
    word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
        && (short || (!has_digits && word.len() < 2 * SHORTEST_KEY && word.contains(&b'-')))
}

pub fn decode_basic(value: &[u8]) -> Option<Vec<u8>> {
    let (scheme, encoded) = value.split_at_checked("basic ".len())?;
    scheme
        .eq_ignore_ascii_case(b"basic ")
        .then(|| BASE64_STANDARD.decode(encoded.trim_ascii()).ok())?
}
