//! How a secret is spelt in a header and in a query.

use bytes::Bytes;
use http::HeaderValue;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use zeroize::Zeroizing;

use super::Unavailable;

/// All but the unreserved characters of RFC 3986 2.3.
pub const QUERY_ESCAPES: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A value that is wiped when dropped, hidden from `Debug`, and kept out of HTTP/2's header table.
pub fn header_value(parts: &[&[u8]]) -> Result<HeaderValue, Unavailable> {
    let bytes = Bytes::from_owner(Zeroizing::new(parts.concat()));
    let mut value = HeaderValue::from_maybe_shared(bytes)
        .map_err(|_| Unavailable::new("it cannot stand in a header"))?;
    value.set_sensitive(true);
    Ok(value)
}
