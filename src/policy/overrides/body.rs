//! Looks for a field that overrides the method in a body of any size, a piece at a time. It is
//! found in the piece that ends its name, so its value need never go upstream.

use http::{HeaderMap, Method, header};

use super::{Form, Name, ambiguous};
use crate::{http::header::list, policy::Refusal};

/// The character sets in which a form's names are spelt as in ASCII.
const PLAIN_CHARSETS: [&str; 6] =
    ["utf-8", "utf8", "us-ascii", "iso-8859-", "latin", "windows-125"];

/// A body with two types is read as both.
pub struct BodySearch {
    form: Option<Form>,
    multipart: Option<Multipart>,
    json: Option<Json>,
}

impl BodySearch {
    /// `None` for a body from which no framework takes fields.
    pub fn new(method: &Method, headers: &HeaderMap) -> Result<Option<Self>, Refusal> {
        let kinds = headers.get_all(header::CONTENT_TYPE).iter().flat_map(|kind| kind.as_bytes());
        let kinds: String = kinds.map(|byte| char::from(byte.to_ascii_lowercase())).collect();
        // Rack takes a POST of no type for a form.
        let is_untyped = method == Method::POST && !kinds.contains('/');
        let is_encoded = list(headers, header::CONTENT_ENCODING).any(|name| name != "identity");
        let search = Self {
            form: (kinds.contains("urlencoded") || (is_untyped && !is_encoded)).then(Form::default),
            multipart: kinds.contains("multipart/").then(Multipart::default),
            // Laravel reads JSON's `_method`, and does not unpack a body.
            json: (kinds.contains("json") && !is_encoded).then(Json::default),
        };
        let is_plain = |charset: &str| {
            let name = charset.trim_start_matches([' ', '\t', '=', '"']);
            PLAIN_CHARSETS.iter().any(|plain| name.starts_with(plain))
        };
        if search.is_form() && (is_encoded || !kinds.split("charset").skip(1).all(is_plain)) {
            let why = "its form is encoded, and could hold a field that overrides the method";
            return Err(ambiguous(why));
        }
        Ok((search.is_form() || search.json.is_some()).then_some(search))
    }

    pub fn is_form(&self) -> bool {
        self.form.is_some() || self.multipart.is_some()
    }

    pub fn check(&mut self, piece: &[u8]) -> Result<(), Refusal> {
        let Self { form, multipart, json } = self;
        let is_found = form.as_mut().is_some_and(|form| form.has_override(piece))
            || multipart.as_mut().is_some_and(|parts| piece.iter().any(|byte| parts.read(*byte)))
            || json.as_mut().is_some_and(|json| json.has_override(piece));
        if is_found {
            Err(ambiguous("its body has a field that overrides the method"))
        } else {
            Ok(())
        }
    }
}

/// Parsers differ on where a part begins and which header names it. So this takes each word for a
/// name, from any `Content-Disposition` or `Content-ID` to the next blank line.
#[derive(Default)]
struct Multipart {
    /// The last bytes, with the newest lowest.
    recent: u128,
    word: Option<Name>,
}

impl Multipart {
    fn read(&mut self, byte: u8) -> bool {
        self.recent = self.recent << 8 | u128::from(byte.to_ascii_lowercase());
        let recent = self.recent.to_be_bytes();
        let Some(word) = &mut self.word else {
            let is_head = recent.ends_with(b"content-disp") || recent.ends_with(b"content-id");
            self.word = is_head.then(Name::default);
            return false;
        };
        match byte {
            b'\n' if recent.ends_with(b"\r\n\r\n") => self.word = None,
            b'=' | b';' | b':' | b',' | b'"' | b'\'' | b'\r' | b'\n' => {
                return std::mem::take(word).overrides();
            }
            b' ' | b'\t' if word.overrides() => return true,
            b'%' => word.begin_escape(2),
            _ => word.push(byte),
        }
        // RFC 2231 3: a name in several pieces.
        recent.ends_with(b"name*0") && !recent.ends_with(b"filename*0")
    }
}

/// Reads the keys of the outermost object.
#[derive(Default)]
struct Json {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    is_in_value: bool,
    key: Name,
}

impl Json {
    fn has_override(&mut self, mut piece: &[u8]) -> bool {
        loop {
            let is_key = self.depth == 1 && !self.is_in_value;
            if self.is_in_string && !self.is_escaped && !is_key {
                piece = &piece[memchr::memchr2(b'"', b'\\', piece).unwrap_or(piece.len())..];
            }
            let Some(&byte) = piece.split_off_first() else { return false };
            let is_escaped = std::mem::take(&mut self.is_escaped);
            match (self.is_in_string, byte) {
                (true, b'u') if is_escaped && is_key => self.key.begin_escape(4),
                (true, _) if is_escaped => {}
                (true, b'\\') => self.is_escaped = true,
                (_, b'"') => self.is_in_string ^= true,
                (true, _) => self.key.push(byte),
                (false, b'{' | b'[') => self.depth += 1,
                (false, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
                (false, b':') if is_key && self.key.overrides() => return true,
                (false, b':') => self.is_in_value = true,
                (false, b',') if self.depth == 1 => {
                    (self.is_in_value, self.key) = (false, Name::default());
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORM: &str = "application/x-www-form-urlencoded";
    const PARTS: &str = "multipart/form-data; boundary=b";
    const JSON: &str = "application/json";

    /// The same wherever the body is cut.
    fn is_refused(kind: &str, body: &str) -> bool {
        let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, kind.parse().unwrap())]);
        let cut_at = |size| {
            let search = BodySearch::new(&Method::POST, &headers);
            search.map_or(true, |search| {
                search.is_some_and(|mut search| {
                    body.as_bytes().chunks(size).any(|piece| search.check(piece).is_err())
                })
            })
        };
        assert!((2..=body.len()).all(|size| cut_at(size) == cut_at(1)), "{body}");
        cut_at(1)
    }

    fn part(head: &str, content: &str) -> String {
        format!("--b\r\n{head}\r\n\r\n{content}\r\n--b--\r\n")
    }

    #[test]
    fn an_override_is_found_however_a_framework_would_take_it() {
        for (kind, body) in [
            (FORM, "_method=DELETE"),
            (FORM, "a=1&%5fMETHOD=DELETE"),
            (FORM, "a=1;_method=DELETE"),
            (FORM, "++%20.method%00x=DELETE"),
            (FORM, "[_method]=DELETE"),
            (FORM, "_method[]=DELETE"),
            (FORM, "%24httpMethod=DELETE"),
            ("", "_method=DELETE"),
            ("text/plain, Application/X-WWW-Form-Urlencoded", "_method=DELETE"),
            ("application/x-www-form-urlencoded; charset=utf-16", "anything"),
            (PARTS, &part("Content-Disposition: form-data; name=\"_method\"", "DELETE")),
            (PARTS, &part("content-disposition: form-data;\r\n name=_method x", "DELETE")),
            (PARTS, &part("Content-Disposition: form-data; name*=utf-8''%5Fmethod", "DELETE")),
            (PARTS, &part("Content-Disposition: form-data; name*0=_me; name*1=thod", "DELETE")),
            (PARTS, &part("Content-ID: _method", "DELETE")),
            (JSON, r#"{"_method":"DELETE"}"#),
            ("application/ld+json", r#"{"a":{"b":["\"}",1]}, "\u005fmethod" : "DELETE"}"#),
        ] {
            assert!(is_refused(kind, body), "{kind}: {body}");
        }
    }

    #[test]
    fn text_that_only_mentions_one_passes() {
        for (kind, body) in [
            (FORM, "method=card&payment_method=card&note=_method=DELETE&a[_method]=x"),
            ("application/x-www-form-urlencoded; charset=UTF-8", "a=1"),
            ("text/plain", "_method=DELETE"),
            (PARTS, &part("Content-Disposition: form-data; name=f", "<input name=\"_method\">")),
            (JSON, r#"{"method":"_method","a":{"_method":1},"b":"\",\"_method\":1"}"#),
            (JSON, r#"[{"_method":1},"_method"]"#),
        ] {
            assert!(!is_refused(kind, body), "{kind}: {body}");
        }
    }
}
