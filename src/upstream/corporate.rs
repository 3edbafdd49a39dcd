//! A corporate proxy. Plain HTTP goes to it as a request with an absolute URL, since most allow
//! CONNECT only to port 443. All else goes by CONNECT.

use std::{fmt::Display, io, str::FromStr};

use base64::prelude::*;
use http::{
    HeaderValue, Request, Response, StatusCode, Uri, header::PROXY_AUTHORIZATION, uri::Scheme,
};
use percent_encoding::percent_decode_str;
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tokio_util::either::Either;
use url::Url;
use zeroize::Zeroizing;

use super::bypass::Bypass;
use crate::{
    http::wire::Wire,
    policy::Authority,
    stop::{Failure, Stop},
};

#[derive(Debug, Clone)]
pub struct UpstreamProxy {
    address: String,
    authorization: Option<HeaderValue>,
    bypass: Bypass,
}

/// It does not repeat the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[error(
    "--upstream-proxy takes a URL such as http://proxy.example:3128 or http://user:password@proxy.example:3128"
)]
pub struct BadProxyUrl;

impl FromStr for UpstreamProxy {
    type Err = BadProxyUrl;

    fn from_str(typed: &str) -> Result<Self, BadProxyUrl> {
        let url = Url::parse(typed.trim())
            .ok()
            .filter(|url| url.scheme() == "http")
            .ok_or(BadProxyUrl)?;
        let address =
            format!("{}:{}", url.host_str().ok_or(BadProxyUrl)?, url.port().unwrap_or(80));
        let pair = Zeroizing::new(format!("{}:{}", url.username(), url.password().unwrap_or("")));
        let authorization = match pair.as_str() {
            ":" => None,
            pair => {
                let decoded = Zeroizing::new(percent_decode_str(pair).collect::<Vec<_>>());
                let basic = format!("Basic {}", BASE64_STANDARD.encode(&*decoded));
                let mut value = HeaderValue::try_from(basic).map_err(|_| BadProxyUrl)?;
                value.set_sensitive(true);
                Some(value)
            }
        };
        Ok(Self { address, authorization, bypass: Bypass::default() })
    }
}

impl UpstreamProxy {
    /// The same proxy, but not for the hosts in a `NO_PROXY` list.
    pub fn except(self, no_proxy: &str) -> Self {
        Self { bypass: Bypass::parse(no_proxy), ..self }
    }

    pub(super) fn serves(&self, target: &Authority) -> bool {
        !self.bypass.covers(target)
    }

    /// The person named this address, so it is not vetted.
    pub(super) async fn dial(&self, target: &Authority) -> Result<Wire, Stop> {
        let stream = TcpStream::connect(&self.address).await;
        Ok(Wire::new(Either::Left(stream.map_err(|error| failed(target, error))?)))
    }

    pub(super) async fn connect(&self, target: &Authority) -> Result<Wire, Stop> {
        let mut wire = self.dial(target).await?;
        let mut request =
            Zeroizing::new(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n").into_bytes());
        if let Some(value) = &self.authorization {
            request.extend(
                [b"Proxy-Authorization: ", value.as_bytes(), b"\r\n"].into_iter().flatten(),
            );
        }
        request.extend(b"\r\n");
        let attempt = async {
            wire.write_all(&request).await?;
            wire.peek(read_status).await?.map_err(io::Error::other)
        };
        match attempt.await.map_err(|error| failed(target, error))? {
            (length, 200..=299) => {
                wire.consume(length);
                Ok(wire)
            }
            (_, status) => Err(failed(target, format!("it answered {status}"))),
        }
    }

    /// Makes a request for an origin into one for this proxy. Its URL names the target that was
    /// judged, however the client spelt that.
    pub(super) fn address<B>(
        &self,
        request: &mut Request<B>,
        target: &Authority,
    ) -> Result<(), Stop> {
        let authority = target.to_string();
        let path = request.uri().path_and_query().filter(|path| *path != "*");
        let url = (Uri::builder().scheme(Scheme::HTTP))
            .authority(authority.strip_suffix(":80").unwrap_or(&authority))
            .path_and_query(path.map_or("/", |path| path.as_str()));
        *request.uri_mut() = url.build().map_err(|error| failed(target, error))?;
        if let Some(value) = &self.authorization {
            request.headers_mut().insert(PROXY_AUTHORIZATION, value.clone());
        }
        Ok(())
    }
}

/// Keeps the proxy's own errors from the sandbox: an error page can quote the request's password.
pub(super) fn check_reply<B>(reply: &Response<B>, target: &Authority) -> Result<(), Stop> {
    let status = reply.status();
    if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED
        || reply.headers().contains_key("x-squid-error")
    {
        return Err(failed(target, format!("it answered {}", status.as_u16())));
    }
    Ok(())
}

fn failed(target: &Authority, cause: impl Display) -> Stop {
    Failure::UpstreamProxy
        .because(format!("the corporate proxy did not connect to {target}: {cause}"))
}

/// The length and status of a reply's head, once it is whole.
fn read_status(bytes: &[u8]) -> Option<Result<(usize, u16), httparse::Error>> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut reply = httparse::Response::new(&mut headers);
    match reply.parse(bytes) {
        Ok(httparse::Status::Complete(length)) => Some(Ok((length, reply.code.unwrap_or(0)))),
        Ok(httparse::Status::Partial) => None,
        Err(error) => Some(Err(error)),
    }
}
