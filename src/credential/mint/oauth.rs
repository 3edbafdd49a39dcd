//! The client credentials grant (RFC 6749 4.4) and the refresh token grant (RFC 6749 6).

use std::time::{Duration, SystemTime};

use base64::prelude::*;
use bytes::Bytes;
use http::{HeaderValue, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::form_urlencoded::{Serializer, byte_serialize};
use zeroize::Zeroizing;

use super::{Inputs, Minting, checked_token, store::Store};
use crate::{
    credential::{Unavailable, cached::Lease, encode::header_value, location::Material},
    policy::{OAuth, OAuthGrant},
};

/// For a provider that states no lifetime.
const ASSUMED_LIFETIME: u64 = 600;
const MAX_LIFETIME: u64 = 30 * 86_400;

const SPENT: &str = "the refresh token has expired or was revoked: put a new one in its source";
const WRONG_CLIENT: &str =
    "check `client_id` and the client secret, which a refresh takes from `oauth.client_secret`";
/// The codes of RFC 6749 5.2, RFC 8707 and GitHub. Nothing else of an error is repeated: it may
/// quote the secret.
const ERRORS: [(&str, &str); 9] = [
    ("bad_refresh_token", SPENT),
    ("incorrect_client_credentials", WRONG_CLIENT),
    ("invalid_client", WRONG_CLIENT),
    ("invalid_grant", SPENT),
    (
        "invalid_request",
        "check `token_url` and `grant`, and whether it wants `audience`, `resource` or `client_secret`",
    ),
    ("invalid_scope", "check `scopes`"),
    ("invalid_target", "check `resource` and `audience`"),
    ("unauthorized_client", "this client may not use this `grant`"),
    ("unsupported_grant_type", "check `grant`"),
];

#[derive(Default, Deserialize)]
struct Reply {
    #[serde(skip)]
    status: StatusCode,
    access_token: Option<SecretString>,
    refresh_token: Option<SecretString>,
    /// A number, though some providers send it as a string.
    expires_in: Option<serde_json::Value>,
    error: Option<serde_json::Value>,
}

/// Where a client's secret goes. RFC 6749 2.3.1 has every server take Basic, but many take only the body.
#[derive(Clone, Copy)]
enum Proof {
    Basic,
    Body,
}

pub async fn mint(
    minting: &Minting,
    service: &str,
    oauth: &OAuth,
    inputs: Inputs<'_>,
) -> Result<Lease<Material>, Unavailable> {
    let endpoint = Endpoint { minting, oauth };
    match oauth.grant {
        OAuthGrant::ClientCredentials => {
            let (asked, grant) = (SystemTime::now(), [("grant_type", "client_credentials")]);
            let reply = endpoint.post_as_client(&grant, inputs.secret, [Proof::Basic, Proof::Body]);
            reply.await?.lease(oauth, asked)
        }
        OAuthGrant::RefreshToken => endpoint.refresh(service, inputs).await,
    }
}

struct Endpoint<'a> {
    minting: &'a Minting,
    oauth: &'a OAuth,
}

impl Endpoint<'_> {
    async fn refresh(
        &self,
        service: &str,
        inputs: Inputs<'_>,
    ) -> Result<Lease<Material>, Unavailable> {
        let OAuth { token_url, client_id, .. } = self.oauth;
        let purpose = self.form(&[("token_url", token_url.as_str()), ("client_id", client_id)]);
        let store = Store::lock(&self.minting.folder, service, inputs.secret, &purpose).await?;
        // At some providers, GitHub for one, a refresh ends the token that another proxy is using.
        if let Some(lease) = store.access_token(inputs.rejected).await? {
            return Ok(lease);
        }
        let stored = store.refresh_token().await?;
        let token = stored.as_ref().unwrap_or(inputs.secret).expose_secret();
        let grant = [("grant_type", "refresh_token"), ("refresh_token", token)];
        let asked = SystemTime::now();
        let mut reply = match inputs.client_secret {
            Some(secret) => {
                self.post_as_client(&grant, secret, [Proof::Body, Proof::Basic]).await?
            }
            None => self.post(None, &[&grant[..], &[("client_id", client_id)]].concat()).await?,
        };
        let Some(rotated) = reply.refresh_token.take().filter(|_| reply.status.is_success()) else {
            return reply.lease(self.oauth, asked);
        };
        store.keep_refresh_token(rotated).await?;
        let is_lifetime_known = reply.expires_in.is_some();
        let lease = reply.lease(self.oauth, asked)?;
        if let Err(cause) = store.keep_access_token(&lease, is_lifetime_known).await {
            tracing::warn!("other proxies cannot share the token of {service}: {cause}");
        }
        Ok(lease)
    }

    async fn post_as_client(
        &self,
        grant: &[(&str, &str)],
        secret: &SecretString,
        [first, second]: [Proof; 2],
    ) -> Result<Reply, Unavailable> {
        let reply = self.post_with(first, grant, secret.expose_secret()).await?;
        // A provider may take a refresh token that comes twice for a stolen one.
        let is_spent = self.oauth.grant == OAuthGrant::RefreshToken
            && reply.known_error().is_some_and(|(_, fix)| fix == SPENT);
        match matches!(reply.status.as_u16(), 400 | 401 | 403) && !is_spent {
            true => self.post_with(second, grant, secret.expose_secret()).await,
            false => Ok(reply),
        }
    }

    async fn post_with(
        &self,
        proof: Proof,
        grant: &[(&str, &str)],
        secret: &str,
    ) -> Result<Reply, Unavailable> {
        let id = self.oauth.client_id.as_str();
        match proof {
            Proof::Basic => self.post(Some(basic(id, secret)?), grant).await,
            Proof::Body => {
                self.post(None, &[grant, &[("client_id", id), ("client_secret", secret)]].concat())
                    .await
            }
        }
    }

    async fn post(
        &self,
        authorization: Option<HeaderValue>,
        fields: &[(&str, &str)],
    ) -> Result<Reply, Unavailable> {
        let (url, body) = (&self.oauth.token_url, Bytes::from_owner(self.form(fields)));
        let response = self
            .minting
            .send(url, "application/x-www-form-urlencoded", authorization, body)
            .await?;
        let reply = serde_json::from_slice(response.body()).unwrap_or_default();
        Ok(Reply { status: response.status(), ..reply })
    }

    /// These fields, and those that say what the token is for.
    fn form(&self, fields: &[(&str, &str)]) -> Zeroizing<Vec<u8>> {
        let OAuth { scopes, audience, resources, .. } = self.oauth;
        let form = (Serializer::new(String::new()).extend_pairs(fields))
            .extend_pairs((!scopes.is_empty()).then(|| ("scope", scopes.join(" "))))
            .extend_pairs(audience.iter().map(|audience| ("audience", audience)))
            .extend_pairs(resources.iter().map(|resource| ("resource", resource)))
            .finish();
        Zeroizing::new(form.into_bytes())
    }
}

fn basic(id: &str, secret: &str) -> Result<HeaderValue, Unavailable> {
    let pair = byte_serialize(id.as_bytes()).chain([":"]).chain(byte_serialize(secret.as_bytes()));
    let encoded =
        Zeroizing::new(BASE64_STANDARD.encode(&*Zeroizing::new(pair.collect::<String>())));
    header_value(&[b"Basic ", encoded.as_bytes()])
}

impl Reply {
    fn known_error(&self) -> Option<(&'static str, &'static str)> {
        let error = self.error.as_ref()?;
        ERRORS.into_iter().find(|(code, _)| error == code)
    }

    fn lease(self, oauth: &OAuth, asked: SystemTime) -> Result<Lease<Material>, Unavailable> {
        let Some(token) = self.access_token.as_ref().filter(|_| self.status.is_success()) else {
            let why = (self.known_error())
                .map_or("no access token".to_owned(), |(code, fix)| format!("{code}: {fix}"));
            let (host, status) = (oauth.token_url.authority(), self.status);
            return Err(Unavailable::new(format!("{host} answered {status} with {why}")));
        };
        let stated = self.expires_in.and_then(|value| match value.as_str() {
            Some(text) => text.parse().ok(),
            None => value.as_f64().map(|seconds| seconds as u64),
        });
        let lifetime = Duration::from_secs(stated.unwrap_or(ASSUMED_LIFETIME).min(MAX_LIFETIME));
        Ok(Lease::expiring(checked_token(token)?, asked + lifetime))
    }
}
