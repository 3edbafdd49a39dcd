//! Splits a query, and says where an origin might split it otherwise.

use http::Uri;

pub struct Parameter<'a> {
    pub name: &'a str,
    pub value: &'a str,
    pub separator: &'a str,
    /// All three, as sent.
    pub whole: &'a str,
    /// The path, and the query up to here.
    before: (&'a str, &'a str),
    is_in_quotes: bool,
}

/// Splits at `;` too, as some origins do, so that no key is overlooked.
pub fn parameters(uri: &Uri) -> impl Iterator<Item = Parameter<'_>> {
    split(uri.path(), uri.query().unwrap_or(""))
}

/// The same for the query that follows `path`, or for a form, which has none.
pub fn split<'a>(path: &'a str, query: &'a str) -> impl Iterator<Item = Parameter<'a>> {
    let (mut start, mut quotes) = (0, 0);
    query.split_inclusive(['&', ';']).map(move |whole| {
        let (pair, separator) = whole.split_at(whole.trim_end_matches(['&', ';']).len());
        let (name, value) = pair.split_once('=').unwrap_or((pair, &pair[pair.len()..]));
        let (before, is_in_quotes) = ((path, &query[..start]), quotes % 2 == 1);
        start += whole.len();
        quotes += whole.matches('"').count();
        Parameter { name, value, separator, whole, before, is_in_quotes }
    })
}

impl Parameter<'_> {
    /// Why an origin might take this for a part of another parameter, or another for a part of it.
    pub fn doubt(&self) -> Option<&'static str> {
        let (path, earlier) = self.before;
        let takes_the_separator =
            matches!(earlier.as_bytes(), [.., b'%' | b'\\', b'&'] | [.., b'%', _, b'&']);
        if earlier.ends_with(';') || self.separator == ";" {
            Some("only some origins split a query at `;`, so write `&`, or `%3B` inside a value")
        } else if self.is_in_quotes || self.whole.contains('"') || takes_the_separator {
            Some("a quote or an escape is left open, so percent-encode it")
        } else if earlier.is_empty() && has_encoded_question_mark(path) {
            Some("the path has an encoded `?`, so put another parameter first")
        } else {
            None
        }
    }
}

/// A gateway that decodes the path, however often, starts the query there.
fn has_encoded_question_mark(path: &str) -> bool {
    let mut escapes = path.split('%').skip(1).map(|rest| rest.trim_start_matches("25"));
    escapes.any(|rest| rest.starts_with("3f") || rest.starts_with("3F"))
}

/// Whether an origin could take the decoded name `sent` for `name`. Some ignore case; PHP drops
/// leading spaces, stops at a NUL and reads `.` and a space as `_`; many take `name[]` for a list.
pub fn is_alias(sent: &str, name: &str) -> bool {
    let fold = |byte: &u8| if b". +".contains(byte) { b'_' } else { byte.to_ascii_lowercase() };
    let sent = sent.trim_start_matches([' ', '+']).as_bytes();
    sent.split_at_checked(name.len()).is_some_and(|(start, rest)| {
        start.iter().map(fold).eq(name.as_bytes().iter().map(fold))
            && matches!(rest, [] | [b'[' | 0, ..])
    })
}
