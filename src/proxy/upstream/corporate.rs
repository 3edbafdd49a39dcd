//! A corporate proxy. All traffic goes through it by CONNECT, so its credentials are on no request
//! that an origin sees.

use std::str::FromStr;

use base64::prelude::*;
use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tokio_util::either::Either;
use url::Url;
use zeroize::Zeroizing;

use crate::{
    policy::Authority,
    proxy::{
        stop::{Failure, Stop},
        wire::Wire,
    },
};

#[derive(Debug, Clone)]
pub struct UpstreamProxy {
    address: String,
    /// A whole header line, or nothing.
    authorization: SecretString,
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
            ":" => String::new(),
            pair => {
                let decoded = Zeroizing::new(percent_decode_str(pair).collect::<Vec<_>>());
                format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(&*decoded))
            }
        };
        Ok(Self { address, authorization: authorization.into() })
    }
}

impl UpstreamProxy {
    /// The person named this address, so it is not vetted.
    pub(super) async fn connect(&self, target: &Authority) -> Result<Wire, Stop> {
        let failed = |cause: String| {
            Failure::UpstreamProxy
                .because(format!("the corporate proxy did not connect to {target}: {cause}"))
        };
        let attempt = async {
            let mut wire = Wire::new(Either::Left(TcpStream::connect(&self.address).await?));
            let authorization = self.authorization.expose_secret();
            let request = Zeroizing::new(format!(
                "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{authorization}\r\n"
            ));
            wire.write_all(request.as_bytes()).await?;
            let (length, status) = wire.peek(read_status).await?.map_err(std::io::Error::other)?;
            wire.consume(length);
            std::io::Result::Ok((wire, status))
        };
        match attempt.await.map_err(|error| failed(error.to_string()))? {
            (wire, 200..=299) => Ok(wire),
            (_, status) => Err(failed(format!("it answered {status}"))),
        }
    }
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
