//! The client credentials grant (RFC 6749 4.4) and the refresh token grant (RFC 6749 6).

use std::time::{Duration, SystemTime};

use base64::prelude::*;
use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::form_urlencoded::{Serializer, byte_serialize};
use zeroize::Zeroizing;

use super::{Minting, checked_token, store::Stored};
use crate::{
    credential::{Unavailable, cached::Lease, origin::Material, swap::header_value},
    policy::{OAuth, OAuthGrant},
};

/// For a provider that states no lifetime.
const ASSUMED_LIFETIME: u64 = 600;
const MAX_LIFETIME: u64 = 30 * 86_400;

/// The codes of RFC 6749 5.2. Nothing else of an error is repeated: it may quote the secret.
const ERRORS: [(&str, &str); 6] = [
    ("invalid_client", "check `client_id` and the client secret"),
    ("invalid_grant", "the refresh token has expired or was revoked: put a new one in its source"),
    ("invalid_request", "check `token_url` and `grant`"),
    ("invalid_scope", "check `scopes`"),
    ("unauthorized_client", "this client may not use this `grant`"),
    ("unsupported_grant_type", "check `grant`"),
];

#[derive(Default, Deserialize)]
struct Reply {
    access_token: Option<SecretString>,
    refresh_token: Option<SecretString>,
    /// A number, though some providers send it as a string.
    expires_in: Option<serde_json::Value>,
    error: Option<serde_json::Value>,
}

pub async fn mint(
    minting: &Minting,
    service: &str,
    oauth: &OAuth,
    secret: &SecretString,
) -> Result<Lease<Material>, Unavailable> {
    let asked = SystemTime::now();
    let (status, reply) = match oauth.grant {
        OAuthGrant::ClientCredentials => read(client_credentials(minting, oauth, secret).await?),
        OAuthGrant::RefreshToken => {
            let stored = Stored::lock(&minting.folder, service, secret).await?;
            let token = stored.token().unwrap_or(secret).expose_secret();
            let fields = [
                ("grant_type", "refresh_token"),
                ("refresh_token", token),
                ("client_id", &oauth.client_id),
            ];
            let (status, mut reply) = read(post(minting, oauth, None, &fields).await?);
            if let Some(rotated) = reply.refresh_token.take().filter(|_| status.is_success()) {
                stored.replace(rotated).await?;
            }
            (status, reply)
        }
    };
    let Some(token) = reply.access_token.filter(|_| status.is_success()) else {
        let known =
            ERRORS.iter().find(|(code, _)| reply.error.as_ref().is_some_and(|error| error == code));
        let why =
            known.map_or("no access token".to_owned(), |(code, fix)| format!("{code}: {fix}"));
        return Err(Unavailable::new(format!(
            "{} answered {status} with {why}",
            oauth.token_url.authority()
        )));
    };
    let stated = reply.expires_in.and_then(|value| match value.as_str() {
        Some(text) => text.parse().ok(),
        None => value.as_f64().map(|seconds| seconds as u64),
    });
    let lifetime = Duration::from_secs(stated.unwrap_or(ASSUMED_LIFETIME).min(MAX_LIFETIME));
    Ok(Lease::expiring(checked_token(&token)?, asked + lifetime))
}

/// RFC 6749 2.3.1 has every server take Basic, but many take the secret only in the body.
async fn client_credentials(
    minting: &Minting,
    oauth: &OAuth,
    secret: &SecretString,
) -> Result<Response<Bytes>, Unavailable> {
    let (id, secret) = (oauth.client_id.as_str(), secret.expose_secret());
    let pair = byte_serialize(id.as_bytes()).chain([":"]).chain(byte_serialize(secret.as_bytes()));
    let encoded =
        Zeroizing::new(BASE64_STANDARD.encode(&*Zeroizing::new(pair.collect::<String>())));
    let basic = header_value(&[b"Basic ", encoded.as_bytes()])?;
    let grant = ("grant_type", "client_credentials");
    let reply = post(minting, oauth, Some(basic), &[grant]).await?;
    if matches!(reply.status().as_u16(), 400 | 401 | 403) {
        return post(minting, oauth, None, &[grant, ("client_id", id), ("client_secret", secret)])
            .await;
    }
    Ok(reply)
}

async fn post(
    minting: &Minting,
    oauth: &OAuth,
    authorization: Option<HeaderValue>,
    fields: &[(&str, &str)],
) -> Result<Response<Bytes>, Unavailable> {
    let scope = (!oauth.scopes.is_empty()).then(|| ("scope", oauth.scopes.join(" ")));
    let form = Serializer::new(String::new()).extend_pairs(fields).extend_pairs(scope).finish();
    let body = Bytes::from_owner(Zeroizing::new(form.into_bytes()));
    minting.send(&oauth.token_url, "application/x-www-form-urlencoded", authorization, body).await
}

fn read(response: Response<Bytes>) -> (StatusCode, Reply) {
    (response.status(), serde_json::from_slice(response.body()).unwrap_or_default())
}
