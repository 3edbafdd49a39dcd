//! Reads headers whose value is a list (RFC 9110 5.6.1).

use http::{HeaderMap, header::AsHeaderName};

/// The items of every line of the header. A line that is not text is one item, `?`.
pub fn list(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().map(|value| value.to_str().unwrap_or("?"));
    lines.flat_map(|line| line.split(',')).map(str::trim)
}

pub fn has_item(headers: &HeaderMap, name: impl AsHeaderName, item: &str) -> bool {
    list(headers, name).any(|found| found.eq_ignore_ascii_case(item))
}
