//! Verifies Signature Version 4 as AWS's documentation gives it, with no code of the signer's.

use aws_lc_rs::{digest, hmac};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::harness::{SECRET, Seen};

pub const KEY_ID: &str = "AKIDMADEUPFORTESTS00";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

pub fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8().unwrap().into_owned()
}

/// Decoded.
pub fn parameters(seen: &Seen) -> impl Iterator<Item = (String, String)> {
    let pairs = seen.uri.query().into_iter().flat_map(|query| query.split('&'));
    pairs
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        .map(|(a, b)| (decode(a), decode(b)))
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

fn mac(key: Vec<u8>, text: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
}

/// `Some` if the request was signed with [`KEY_ID`] and [`SECRET`], and carries just this token.
pub fn verify(seen: &Seen, token: Option<&str>) -> Option<()> {
    let fields = seen.header("authorization")?.strip_prefix("AWS4-HMAC-SHA256 ")?;
    let field = |name| fields.split(',').find_map(|field| field.trim().strip_prefix(name));
    let scope = field("Credential=")?.strip_prefix(KEY_ID)?.strip_prefix('/')?;
    let (time, signed) = (seen.header("x-amz-date")?, field("SignedHeaders=")?);
    let host = seen.header("host").or(seen.uri.host())?;
    let service = if host.starts_with("bedrock") { "bedrock" } else { "s3" };

    let names = seen.headers.keys().map(|name| name.as_str());
    let mut must_be_signed = names.filter(|name| name.starts_with("x-amz-")).chain(["host"]);
    let is_complete = must_be_signed.all(|name| signed.split(';').any(|one| one == name))
        && scope == format!("{}/eu-west-1/{service}/aws4_request", time.get(..8)?)
        && seen.header("x-amz-security-token") == token;

    let request = canonical_request(seen, service, host, signed)?;
    let text = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", sha256(request.as_bytes()));
    let key = scope.split('/').fold(format!("AWS4{SECRET}").into_bytes(), mac);
    (is_complete && hex::encode(mac(key, &text)) == field("Signature=")?).then_some(())
}

fn canonical_request(seen: &Seen, service: &str, host: &str, signed: &str) -> Option<String> {
    // S3 encodes a path once, and every other service twice.
    let segment = |sent| if service == "s3" { encode(&decode(sent)) } else { encode(sent) };
    let path = seen.uri.path().split('/').map(segment).collect::<Vec<_>>().join("/");
    let mut query: Vec<_> = parameters(seen).map(|(a, b)| (encode(&a), encode(&b))).collect();
    query.sort();
    let query = query.iter().map(|(a, b)| format!("{a}={b}")).collect::<Vec<_>>().join("&");
    let header = |name| {
        let value = if name == "host" { host } else { seen.header(name)? };
        Some(format!("{name}:{}\n", value.split_whitespace().collect::<Vec<_>>().join(" ")))
    };
    let headers = signed.split(';').map(header).collect::<Option<String>>()?;
    let unsigned = seen.header("x-amz-content-sha256").filter(|word| word.contains("UNSIGNED"));
    let payload = unsigned.map_or_else(|| sha256(&seen.body), str::to_owned);
    Some(format!("{}\n{path}\n{query}\n{headers}\n{signed}\n{payload}", seen.method))
}
