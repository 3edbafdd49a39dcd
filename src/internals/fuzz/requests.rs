//! Targets for what the sandbox and origins send. Where they can, they judge by another reader
//! than standin's own.

use std::sync::LazyLock;

use base64::prelude::*;
use bytes::Bytes;
use http::{Request, request::Parts};
use percent_encoding::percent_decode;

use crate::{internals::LoadedPolicy, policy::Authority};

const SECRETS: [&str; 2] = ["sk-sk-FIRST-0123456789", "sk-SECOND-abcdefghijkl"];

static POLICY: LazyLock<LoadedPolicy> = LazyLock::new(|| {
    let policy = "
allow: ['**:*']
deny: [evil.example, '**.evil.example', 192.0.2.0/24, '2001:db8::/32', site.example:80,
       { host: site.example, paths: ['/admin/**'] }]
credentials:
  - { service: first, env: FIRST, inject: [{ host: a.example, header: x-key, query: key },
      { host: lax.example, header: cookie, format: 'session=%s', query: key, foreign: allow },
      { host: strict.example, header: x-key, query: key, foreign: replace }] }
  - { service: second, env: SECOND, inject: [{ host: b.example, methods: [GET], paths: ['/v1/**'], always: true }] }";
    let variables = |name: &str| Some(SECRETS[usize::from(name == "SECOND")].to_owned());
    LoadedPolicy::new(policy, &variables).expect("the policy is valid")
});

fn head(method: &str, url: &[u8]) -> Option<Parts> {
    Some(Request::builder().method(method).uri(url).body(()).ok()?.into_parts().0)
}

/// A host that parses has one spelling, and no spelling of a denied host is allowed.
pub fn host(input: &[u8]) -> bool {
    let Some((text, target)) = str::from_utf8(input)
        .ok()
        .and_then(|text| Some((text, Authority::parse(text, None).ok()?)))
    else {
        return false;
    };
    assert_eq!(Authority::parse(&target.to_string(), None).as_ref(), Ok(&target));
    assert_eq!(target.is_named_by(text), Ok(true));
    let as_a_browser_reads_it = match url::Url::parse(&format!("http://{text}/"))
        .ok()
        .and_then(|url| Some(url.host()?.to_owned()))
    {
        Some(url::Host::Domain(name)) => name.trim_end_matches('.').to_owned(),
        Some(url::Host::Ipv4(ip)) => ip.to_string(),
        Some(url::Host::Ipv6(ip)) => ip.to_canonical().to_string(),
        None => return false,
    };
    assert_eq!(target.host.as_str(), as_a_browser_reads_it);
    let name = format!(".{as_a_browser_reads_it}");
    let is_denied = name.ends_with(".evil.example")
        || (target.host.ip().is_some()
            && (name.starts_with(".192.0.2.") || name.starts_with(".2001:db8:")));
    let is_allowed = head("GET", format!("https://{text}/").as_bytes())
        .is_some_and(|head| POLICY.permit(&head).is_some());
    assert!(!(is_denied && is_allowed));
    true
}

/// The first segment of a path, for every origin that takes some of these steps in either order.
fn first_segments(path: &str) -> Vec<Vec<u8>> {
    let decode = |path: &[u8]| percent_decode(path).collect::<Vec<_>>();
    let backslashes =
        |path: &[u8]| path.iter().map(|&byte| if byte == b'\\' { b'/' } else { byte }).collect();
    let parameters = |path: &[u8]| {
        let segments = path
            .split(|byte| *byte == b'/')
            .filter_map(|segment| segment.split(|byte| *byte == b';').next());
        segments.collect::<Vec<_>>().join(&b'/')
    };
    type Step = fn(&[u8]) -> Vec<u8>;
    let steps: [Step; 6] = [parameters, decode, parameters, decode, backslashes, parameters];
    let mut readings = vec![path.as_bytes().to_vec()];
    for step in steps {
        readings.extend(readings.iter().map(|path| step(path)).collect::<Vec<_>>());
        readings.sort();
        readings.dedup();
    }
    let first = |path: Vec<u8>| {
        let mut kept = Vec::new();
        for segment in path.split(|byte| *byte == b'/') {
            match segment {
                b"" | b"." => {}
                b".." => drop(kept.pop()),
                _ => kept.push(segment),
            }
        }
        kept.first().map(|segment| segment.to_ascii_lowercase()).unwrap_or_default()
    };
    readings.into_iter().map(first).collect()
}

/// No spelling of a denied path is allowed, and none leads a secret out of the paths of its entry.
pub fn path(input: &[u8]) -> bool {
    let at = |host: &str| head("GET", &[b"https://", host.as_bytes(), b"/", input].concat());
    let Some((site, api)) = at("site.example").zip(at("b.example")) else { return false };
    let firsts = first_segments(site.uri.path());
    if let Some(permit) = POLICY.permit(&api) {
        assert!(
            permit.destinations()[0].grant().is_none() || firsts.iter().all(|first| first == b"v1")
        );
    }
    let is_allowed = POLICY.permit(&site).is_some();
    assert!(!is_allowed || firsts.iter().all(|first| first != b"admin"));
    is_allowed
}

/// A secret appears only on a request that its rule matches, and only where the rule says.
///
/// The input is `METHOD URL` and header lines. `@1` and `@2` stand for the placeholders, and what
/// follows `Basic ` is encoded.
pub fn swap(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input)
        .replace("@1", POLICY.placeholder(0))
        .replace("@2", POLICY.placeholder(1));
    let sent = || {
        let mut lines = text.lines();
        let (method, url) = lines.next()?.split_once(' ')?;
        let mut head = head(method, url.as_bytes())?;
        for (name, value) in lines.filter_map(|line| line.split_once(": ")).take(100) {
            let encoded = value
                .strip_prefix("Basic ")
                .map(|pair| format!("Basic {}", BASE64_STANDARD.encode(pair)));
            head.headers.append(
                http::HeaderName::try_from(name).ok()?,
                encoded.as_deref().unwrap_or(value).parse().ok()?,
            );
        }
        Some(head)
    };
    let Some(sent) = sent() else { return false };
    let Some(swapped) = POLICY.permit(&sent).and_then(|permit| POLICY.swap(&permit, sent.clone()))
    else {
        return false;
    };
    assert_eq!(
        (&swapped.method, swapped.uri.authority(), swapped.uri.path()),
        (&sent.method, sent.uri.authority(), sent.uri.path())
    );

    let url = url::Url::parse(&sent.uri.to_string()).ok();
    let is_at = |host: &str| {
        url.as_ref().is_some_and(|url| {
            url.scheme() == "https"
                && url.port().is_none()
                && url.host_str().is_some_and(|name| name.trim_end_matches('.') == host)
        })
    };
    let is_for_second = is_at("b.example")
        && sent.method == "GET"
        && first_segments(sent.uri.path()).iter().all(|first| first == b"v1");
    let header = if is_at("lax.example") { "cookie" } else { "x-key" };
    let is_for_first = ["a.example", "lax.example", "strict.example"].into_iter().any(is_at);
    let places = [
        (is_for_first, &["authorization", header, "the query"][..]),
        (is_for_second, &["authorization"]),
    ];
    for (secret, (is_matched, places)) in SECRETS.iter().zip(places) {
        let (in_sent, in_swapped) = (places_of(secret, &sent), places_of(secret, &swapped));
        assert!(
            in_swapped
                .iter()
                .all(|place| in_sent.contains(place) || (is_matched && places.contains(place)))
        );
    }
    if places_of(SECRETS[0], &sent).is_empty() {
        assert_is_only_the_key(SECRETS[0], &swapped);
    }
    SECRETS.iter().any(|secret| !places_of(secret, &swapped).is_empty())
}

/// However an origin splits the query and the cookies, the field that holds the secret is the one
/// that the policy names, and holds nothing else.
fn assert_is_only_the_key(secret: &str, head: &Parts) {
    let check = |fields: Vec<&str>, key: &str| {
        for field in fields.into_iter().filter(|field| field.contains(secret)) {
            let (name, value) = field.split_once('=').unwrap_or_default();
            let name = percent_decode(name.trim().as_bytes()).decode_utf8_lossy();
            assert_eq!((&*name, value.trim_matches('"')), (key, secret), "in {head:?}");
        }
    };
    let query = head.uri.query().unwrap_or("");
    let path = percent_decode(head.uri.path().as_bytes()).decode_utf8_lossy();
    let behind_a_gateway = format!("{path}?{query}");
    for query in [query, behind_a_gateway.split_once('?').unwrap_or_default().1] {
        // A path could spell the secret in escapes, which is no doing of the swap's.
        if !path.contains(secret) {
            check(query.split('&').collect(), "key");
            check(query.split(['&', ';']).collect(), "key");
        }
    }
    check(split_outside_quotes(query, '&'), "key");
    let cookies = head.headers.get_all("cookie").iter();
    let cookies: Vec<_> = cookies.map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
    let cookies = cookies.join("; ");
    check(cookies.split([';', ',', ' ']).collect(), "session");
    check(split_outside_quotes(&cookies, ';'), "session");
}

fn split_outside_quotes(text: &str, separator: char) -> Vec<&str> {
    let mut is_quoted = false;
    let is_end = |character| {
        is_quoted ^= character == '"';
        character == separator && !is_quoted
    };
    text.split(is_end).collect()
}

fn places_of<'a>(secret: &str, head: &'a Parts) -> Vec<&'a str> {
    let holds = |bytes: &[u8]| memchr::memmem::find(bytes, secret.as_bytes()).is_some();
    let in_basic = |value: &[u8]| {
        value
            .get("Basic ".len()..)
            .and_then(|rest| BASE64_STANDARD.decode(rest).ok())
            .is_some_and(|pair| holds(&pair))
    };
    let headers = head
        .headers
        .iter()
        .filter(|(_, value)| holds(value.as_bytes()) || in_basic(value.as_bytes()));
    headers
        .map(|(name, _)| name.as_str())
        .chain(holds(head.uri.to_string().as_bytes()).then_some("the query"))
        .collect()
}

/// Masked output holds no secret and keeps all else, however it was cut.
///
/// `|` cuts the input, and `<` and `>` stand for the secret's two halves.
pub fn mask(input: &[u8]) -> bool {
    let (start, end) = SECRETS[0].split_at(9);
    let text = String::from_utf8_lossy(input).replace('<', start).replace('>', end);
    let permit = head("GET", b"https://a.example/").and_then(|head| POLICY.permit(&head));
    let mut masker =
        permit.and_then(|permit| POLICY.masker(&permit)).expect("the host has a secret");
    let mut masked: Vec<_> = text
        .split('|')
        .flat_map(|piece| masker.push(Bytes::copy_from_slice(piece.as_bytes())))
        .collect();
    masked.extend(masker.finish());
    let whole = text.replace('|', "");
    assert!(memchr::memmem::find(&masked, SECRETS[0].as_bytes()).is_none());
    let expected = whole.replace(SECRETS[0], &"*".repeat(SECRETS[0].len()));
    // The secret's base64 is masked too once it has been sent in Basic, and begins with one of these.
    assert!(
        masked == expected.as_bytes()
            || ["c2st", "NrLX", "zay1"].iter().any(|core| whole.contains(core))
    );
    whole != expected
}
