//! A first look at a connection's first request, before anything serves it.
//!
//! The request line is not judged here. Whatever serves the connection does that.

use base64::prelude::*;
use http::{HeaderValue, header::PROXY_AUTHORIZATION};
use zeroize::Zeroizing;

const MAX_HEADERS: usize = 100;

#[derive(Debug, PartialEq, Eq)]
pub struct Opening {
    /// Of the head, in bytes.
    pub length: usize,
    /// The method and the target, such as `GET /`.
    pub request: Vec<u8>,
    pub authorization: Option<HeaderValue>,
}

/// Gives nothing until the head is whole, or cannot become one.
pub fn read(bytes: &[u8]) -> Option<Result<Opening, httparse::Error>> {
    let start = bytes.iter().position(|byte| !b"\r\n".contains(byte))?;
    if !bytes[start].is_ascii_alphabetic() {
        return Some(Err(httparse::Error::Token));
    }
    let end = start + memchr::memchr(b'\n', &bytes[start..])? + 1;
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let (rest, headers) = match httparse::parse_headers(&bytes[end..], &mut headers) {
        Ok(httparse::Status::Complete(parsed)) => parsed,
        Ok(httparse::Status::Partial) => return None,
        Err(error) => return Some(Err(error)),
    };
    let line = &bytes[start..end];
    let authorization = (headers.iter())
        .find(|header| header.name.eq_ignore_ascii_case(PROXY_AUTHORIZATION.as_str()))
        .and_then(|header| HeaderValue::from_bytes(header.value).ok())
        .map(|mut value| {
            value.set_sensitive(true);
            value
        });
    let request = line[..memchr::memrchr(b' ', line).unwrap_or(0)].to_vec();
    Some(Ok(Opening { length: end + rest, request, authorization }))
}

/// The token in a `Proxy-Authorization`: Basic's password, with any user, or a Bearer token.
pub fn token(authorization: &HeaderValue) -> Option<Zeroizing<Vec<u8>>> {
    let sent = authorization.as_bytes();
    let (scheme, value) = sent.split_at(memchr::memchr(b' ', sent)?);
    let token = match &scheme.to_ascii_lowercase()[..] {
        b"basic" => {
            let pair = Zeroizing::new(BASE64_STANDARD.decode(value.trim_ascii()).ok()?);
            pair[memchr::memchr(b':', &pair)? + 1..].to_vec()
        }
        b"bearer" => value.trim_ascii().to_vec(),
        _ => return None,
    };
    Some(token.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_token_is_found_only_once_the_head_is_whole(
            user in "[a-z]{0,8}", password in "[!-~]{1,40}", is_basic: bool, end in "\r?\n",
        ) {
            let value = match is_basic {
                true => format!("basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))),
                false => format!("Bearer {password}"),
            };
            let head = format!("CONNECT a.example:443 HTTP/1.0{end}PROXY-Authorization: {value}{end}{end}");
            for cut in 0..head.len() {
                prop_assert!(read(&head.as_bytes()[..cut]).is_none());
            }
            let opening = read(format!("{head}early").as_bytes()).unwrap().unwrap();
            prop_assert_eq!(opening.length, head.len());
            prop_assert_eq!(&opening.request, b"CONNECT a.example:443");
            prop_assert_eq!(&*token(&opening.authorization.unwrap()).unwrap(), password.as_bytes());
        }
    }
}
