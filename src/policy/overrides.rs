//! The ways in which web frameworks let a client name another method or path than the one it sent.

mod body;

use http::{HeaderMap, HeaderName};
use smallvec::SmallVec;

pub use self::body::BodySearch;
use super::{Reason, Refusal, Request, RequestPath};

const METHOD_HEADERS: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
const PATH_HEADERS: [&str; 2] = ["x-original-url", "x-rewrite-url"];

pub(super) fn ambiguous(why: &str) -> Refusal {
    Reason::AmbiguousRequest
        .because(format!("the origin could read this request another way: {why}"))
}

pub(super) fn of_method(request: Request<'_>) -> Option<&'static str> {
    let query = request.query.unwrap_or("");
    if request.method.as_str().bytes().any(|byte| byte.is_ascii_lowercase()) {
        Some("its method is not in capitals")
    } else if has_header(request.headers, &METHOD_HEADERS) {
        Some("it has a header that overrides the method")
    } else if Form::default().has_override(query.as_bytes()) {
        Some("it has a query parameter that overrides the method")
    } else {
        None
    }
}

pub(super) fn of_path(request: Request<'_>) -> Option<&'static str> {
    of_path_in(request.headers)
}

fn of_path_in(headers: &HeaderMap) -> Option<&'static str> {
    has_header(headers, &PATH_HEADERS).then_some("it has a header that overrides the path")
}

impl RequestPath {
    /// Why an origin could take a request with these headers to be for another path.
    pub fn doubt_beside(&self, headers: &HeaderMap) -> Option<&'static str> {
        self.doubt.or_else(|| of_path_in(headers))
    }
}

fn has_header(headers: &HeaderMap, names: &[&str]) -> bool {
    headers.keys().any(|sent| names.iter().any(|name| is_header_alias(sent, name)))
}

/// Whether an origin could take `sent` for `name`: CGI-style servers read `_` and `-` alike.
pub fn is_header_alias(sent: &HeaderName, name: &str) -> bool {
    let fold = |byte| if byte == b'_' { b'-' } else { byte };
    sent.as_str().len() == name.len() && sent.as_str().bytes().map(fold).eq(name.bytes().map(fold))
}

/// Reads `name=value` pairs that arrive in pieces.
#[derive(Default)]
struct Form {
    name: Name,
    is_in_value: bool,
}

impl Form {
    fn has_override(&mut self, piece: &[u8]) -> bool {
        piece.iter().any(|&byte| {
            match byte {
                b'&' | b';' => *self = Self::default(),
                _ if self.is_in_value => {}
                b'=' => self.is_in_value = true,
                b'%' => self.name.begin_escape(2),
                _ => self.name.push(byte),
            }
            byte == b'=' && self.name.overrides()
        })
    }
}

/// A field's name, less all that some framework ignores in it: PHP reads ` .method\0x` as `_method`,
/// and Rack `[_method]`.
#[derive(Default)]
struct Name {
    /// `_`, `.` or `$` came before the first letter.
    is_marked: bool,
    letters: SmallVec<[u8; 24]>,
    has_ended: bool,
    /// How many hex digits of an escape are to come, and the value of those before.
    escape: (u8, u32),
}

impl Name {
    fn begin_escape(&mut self, digits: u8) {
        self.escape = (digits, 0);
    }

    fn push(&mut self, byte: u8) {
        let byte = match (std::mem::take(&mut self.escape), char::from(byte).to_digit(16)) {
            ((1, high), Some(low)) => u8::try_from(high << 4 | low).unwrap_or(u8::MAX),
            ((left @ 2.., high), Some(low)) => return self.escape = (left - 1, high << 4 | low),
            _ => byte,
        };
        match byte {
            _ if self.has_ended => {}
            _ if byte.is_ascii_alphanumeric() || !byte.is_ascii() => {
                self.letters.push(byte.to_ascii_lowercase());
                self.has_ended = self.letters.len() == self.letters.inline_size();
            }
            _ if self.letters.is_empty() => self.is_marked |= b"_.$".contains(&byte),
            _ => self.has_ended = b"\0[]".contains(&byte),
        }
    }

    fn overrides(&self) -> bool {
        match &self.letters[..] {
            b"method" | b"httpmethod" => self.is_marked,
            b"xhttpmethodoverride" | b"xhttpmethod" | b"xmethodoverride" => true,
            _ => false,
        }
    }
}
