//! What RFC 9110, 9112 and 9113 ask of a proxy and hyper leaves to us.

use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Response, Uri, Version,
    header::{self, CONNECTION, HOST, TE, TRANSFER_ENCODING, UPGRADE},
    request::Parts,
    uri::{self, PathAndQuery, Scheme},
};

use crate::{
    http::header::{has_item, list},
    policy::{Authority, Host, Reason},
    stop::{Failure, REASON_HEADER, Stop},
};

/// How a request reached us.
pub enum Via {
    /// As a request to a proxy, with an absolute URL.
    Proxy,
    /// From a client that takes us for the origin.
    Transparent {
        port: u16,
    },
    Inside {
        target: Authority,
        tls: bool,
        server_name: Option<Host>,
    },
}

impl Via {
    pub fn target(&self) -> Option<&Authority> {
        match self {
            Self::Inside { target, .. } => Some(target),
            Self::Proxy | Self::Transparent { .. } => None,
        }
    }
}

fn malformed(why: impl std::fmt::Display) -> Stop {
    Failure::BadRequest.because(format!("the request is malformed: {why}"))
}

/// Finds the one place that the request is for, and whether it is over TLS. It leaves the head
/// with an absolute URL and no Host header, so that nothing later can read a second authority.
pub fn settle_target(head: &mut Parts, via: &Via) -> Result<(Authority, bool), Stop> {
    let host = take_host(head)?;
    let mut url = std::mem::take(&mut head.uri).into_parts();
    let is_absolute = url.scheme.is_some();
    if url.authority.is_some() && !is_absolute {
        return Err(malformed("its target is neither a path nor a URL"));
    }
    let by_scheme = match &url.scheme {
        Some(scheme) if ![Scheme::HTTP, Scheme::HTTPS].contains(scheme) => {
            return Err(malformed("its URL is not http or https"));
        }
        scheme => scheme.as_ref().map(|scheme| *scheme == Scheme::HTTPS),
    };
    let (target, tls) = match (via, url.authority.as_ref().or(host.as_ref())) {
        // RFC 9112 3.2.2: a proxy goes by the URL, and replaces the Host header.
        (Via::Proxy, Some(named)) if is_absolute => {
            let tls = by_scheme == Some(true);
            (
                Authority::parse(named.as_str(), Some(if tls { 443 } else { 80 }))
                    .map_err(malformed)?,
                tls,
            )
        }
        (Via::Proxy, _) => {
            return Err(malformed(
                "this is a proxy: send CONNECT, or a request with an absolute URL",
            ));
        }
        (Via::Transparent { port }, Some(named)) => {
            (Authority::parse(named.as_str(), Some(*port)).map_err(malformed)?, false)
        }
        (Via::Transparent { .. }, None) => return Err(malformed("it names no host")),
        (Via::Inside { target, tls, server_name }, _) => {
            let mut agrees = server_name.as_ref().is_none_or(|name| *name == target.host)
                && by_scheme.is_none_or(|by_scheme| by_scheme == *tls);
            for named in url.authority.iter().chain(&host) {
                agrees &= target.is_named_by(named.as_str()).map_err(malformed)?;
            }
            if !agrees {
                let why = format!(
                    "the TLS server name, Host header and URL must all agree with the CONNECT to {target}"
                );
                return Err(Reason::AuthorityMismatch.because(why).into());
            }
            (target.clone(), *tls)
        }
    };
    let path = url.path_and_query.get_or_insert_with(|| PathAndQuery::from_static("/")).path();
    if !(path.starts_with('/') || (path == "*" && head.method == Method::OPTIONS)) {
        return Err(malformed("its path does not start with `/`"));
    }
    url.scheme = Some(if tls { Scheme::HTTPS } else { Scheme::HTTP });
    url.authority = url.authority.or(host).or_else(|| target.as_entry().parse().ok());
    head.uri = Uri::from_parts(url).map_err(malformed)?;
    Ok((target, tls))
}

/// RFC 9112 3.2.
fn take_host(head: &mut Parts) -> Result<Option<uri::Authority>, Stop> {
    let mut values = head.headers.get_all(HOST).iter();
    let host = match (values.next(), values.next()) {
        (None, _) if head.version == Version::HTTP_11 => {
            return Err(malformed("it has no Host header"));
        }
        (None, _) => return Ok(None),
        (Some(value), None) => {
            value.as_bytes().try_into().map_err(|_| malformed("its Host header is not a host"))?
        }
        _ => return Err(malformed("it has two Host headers")),
    };
    head.headers.remove(HOST);
    Ok(Some(host))
}

/// What the client offered for its own hop, and we offer again for ours.
#[derive(Clone, Copy)]
pub struct HopFeatures {
    trailers: bool,
    pub websocket: bool,
}

impl HopFeatures {
    pub fn renew(self, headers: &mut HeaderMap) {
        if self.trailers {
            headers.insert(TE, HeaderValue::from_static("trailers"));
        }
        if self.websocket {
            upgrade_to_websocket(headers);
        }
    }
}

fn upgrade_to_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Removes all that concerns only the client's connection. This comes before the swap, so that
/// `Connection` cannot be used to drop a header that standin adds.
pub fn end_hop(head: &mut Parts) -> Result<HopFeatures, Stop> {
    let headers = &mut head.headers;
    if !headers.keys().any(is_hop_by_hop) {
        return Ok(HopFeatures { trailers: false, websocket: false });
    }
    if !settle_framing(headers) {
        return Err(Reason::AmbiguousRequest
            .because("its Transfer-Encoding is not plain `chunked`")
            .into());
    }
    let may_upgrade = head.method == Method::GET && head.version == Version::HTTP_11;
    let features = HopFeatures {
        trailers: has_item(headers, TE, "trailers"),
        websocket: may_upgrade
            && has_item(headers, CONNECTION, "upgrade")
            && has_item(headers, UPGRADE, "websocket"),
    };
    remove_hop_by_hop(headers);
    Ok(features)
}

pub fn end_upstream_hop<B>(reply: &mut Response<B>, is_switching: bool) -> Result<(), Stop> {
    *reply.version_mut() = Version::HTTP_11;
    let headers = reply.headers_mut();
    if headers.keys().any(|name| is_hop_by_hop(name) || name == REASON_HEADER) {
        if !settle_framing(headers) {
            return Err(
                Failure::Upstream.because("the reply's Transfer-Encoding is not plain `chunked`")
            );
        }
        remove_hop_by_hop(headers);
        headers.remove(REASON_HEADER);
    }
    if is_switching {
        upgrade_to_websocket(headers);
    }
    Ok(())
}

/// RFC 9112 6.3: a chunked message's Content-Length is void. Says whether the framing is known.
fn settle_framing(headers: &mut HeaderMap) -> bool {
    if !headers.contains_key(TRANSFER_ENCODING) {
        return true;
    }
    headers.remove(header::CONTENT_LENGTH);
    list(headers, TRANSFER_ENCODING).map(str::to_ascii_lowercase).eq(["chunked"])
}

/// RFC 9110 7.6.1 and 11.7.
fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "transfer-encoding"
            | "upgrade"
            | "http2-settings"
    )
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let is_named = |name: &HeaderName| has_item(headers, CONNECTION, name.as_str());
    let names: Vec<_> =
        headers.keys().filter(|name| is_hop_by_hop(name) || is_named(name)).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

/// RFC 9110 7.6.2: counts this hop, and says whether the request must go no further.
pub fn is_last_hop(head: &mut Parts) -> bool {
    if head.method != Method::OPTIONS {
        return false;
    }
    let Some(value) = head.headers.get_mut(header::MAX_FORWARDS) else { return false };
    match value.to_str().ok().and_then(|hops| hops.parse::<u64>().ok()) {
        Some(0) => return true,
        Some(hops) => *value = (hops - 1).into(),
        None => {}
    }
    false
}
