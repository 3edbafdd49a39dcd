//! Trades a long-lived secret for a short-lived token. Only the token is ever put on a request.

mod github;
mod oauth;
mod store;

use std::path::PathBuf;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response, header};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::{Unavailable, cached::Lease, location::Material};
use crate::policy::{Credential, Kind};

/// Sends a request to the credential's token endpoint, and gives the whole reply.
pub type Post = Box<
    dyn Fn(Request<Bytes>) -> BoxFuture<'static, Result<Response<Bytes>, String>> + Send + Sync,
>;

pub struct Minting {
    pub post: Post,
    /// Where rotated refresh tokens are kept.
    pub folder: PathBuf,
}

/// The secrets that go into a token.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    /// What the credential's source gives.
    pub secret: &'a SecretString,
    pub client_secret: Option<&'a SecretString>,
    /// A token that was answered with 401, and so is not to be taken over from another proxy.
    pub rejected: Option<&'a SecretString>,
}

impl Minting {
    pub(super) async fn mint(
        &self,
        credential: &Credential,
        inputs: Inputs<'_>,
    ) -> Result<Lease<Material>, Unavailable> {
        match &credential.kind {
            Kind::OAuth(oauth) => oauth::mint(self, &credential.service, oauth, inputs).await,
            Kind::GithubApp(app) => github::mint(self, app, inputs.secret).await,
            _ => Err(Unavailable::new("it is not a minted credential")),
        }
    }

    pub(super) async fn send(
        &self,
        url: &Url,
        content_type: &str,
        authorization: Option<HeaderValue>,
        body: Bytes,
    ) -> Result<Response<Bytes>, Unavailable> {
        let mut request = Request::post(&url[..url::Position::AfterQuery])
            .header(header::ACCEPT, "application/json")
            .header(header::USER_AGENT, concat!("standin/", env!("CARGO_PKG_VERSION")))
            .header(header::CONTENT_TYPE, content_type)
            .header(header::CONTENT_LENGTH, body.len())
            .body(body)
            .map_err(Unavailable::new)?;
        request.headers_mut().extend(authorization.map(|value| (header::AUTHORIZATION, value)));
        let reply = (self.post)(request).await;
        reply.map_err(|cause| {
            Unavailable::new(format!("no token from {}: {cause}", url.authority()))
        })
    }
}

fn checked_token(token: &SecretString) -> Result<Material, Unavailable> {
    let token = super::checked(token.expose_secret());
    token
        .map(Material::Text)
        .map_err(|_| Unavailable::new("the minted token cannot stand in a header"))
}
