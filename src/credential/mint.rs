//! Trades a long-lived secret for a short-lived token. Only the token is ever put on a request.

mod github;
mod oauth;
mod store;

use std::path::PathBuf;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response, header};
use url::Url;

pub(super) use self::github::private_key;
use super::{Unavailable, cached::Lease, origin::Material};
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

impl Minting {
    pub(super) async fn mint(
        &self,
        credential: &Credential,
        source: &Material,
    ) -> Result<Lease<Material>, Unavailable> {
        match (&credential.kind, source) {
            (Kind::OAuth(oauth), Material::Text(secret)) => {
                oauth::mint(self, &credential.service, oauth, secret).await
            }
            (Kind::GithubApp(app), Material::Text(key)) => github::mint(self, app, key).await,
            _ => Err(Unavailable::new("it is not a minted credential")),
        }
    }

    async fn send(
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

fn checked_token(token: &secrecy::SecretString) -> Result<Material, Unavailable> {
    let token = super::checked(secrecy::ExposeSecret::expose_secret(token));
    token
        .map(Material::Text)
        .map_err(|_| Unavailable::new("the minted token cannot stand in a header"))
}
