//! GitHub App installation tokens.

use std::time::{Duration, SystemTime};

use jsonwebtoken::{Algorithm, Header};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;
use zeroize::Zeroizing;

use super::{Minting, checked_token};
use crate::{
    credential::{
        Unavailable,
        cached::Lease,
        encode::header_value,
        location::{Material, private_key, timestamp},
    },
    policy::GithubApp,
};

/// GitHub refuses a JWT issued in its future or good for over ten minutes, so leave room for drift.
const BACKDATE: u64 = 60;
const JWT_LIFETIME: u64 = 540;
const TOKEN_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Deserialize)]
struct Reply {
    token: SecretString,
    expires_at: String,
}

pub async fn mint(
    minting: &Minting,
    app: &GithubApp,
    key: &SecretString,
) -> Result<Lease<Material>, Unavailable> {
    let (asked, now) = (SystemTime::now(), jsonwebtoken::get_current_timestamp());
    let claims = json!({ "iss": app.app_id, "iat": now.saturating_sub(BACKDATE), "exp": now + JWT_LIFETIME });
    let key = private_key(key.expose_secret()).map_err(Unavailable::new)?;
    let jwt = jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &key);
    let jwt = Zeroizing::new(jwt.map_err(|_| Unavailable::new("the private key cannot sign"))?);

    let mut limits = serde_json::Map::new();
    limits.extend(app.repositories.as_ref().map(|list| ("repositories".into(), json!(list))));
    limits.extend(app.permissions.as_ref().map(|map| ("permissions".into(), json!(map))));
    let authorization = header_value(&[b"Bearer ", jwt.as_bytes()])?;
    let body = json!(limits).to_string().into();
    let response =
        minting.send(&app.token_url, "application/json", Some(authorization), body).await?;

    let status = response.status();
    let Some(reply) =
        serde_json::from_slice::<Reply>(response.body()).ok().filter(|_| status.is_success())
    else {
        let fix = match status.as_u16() {
            401 => "check `app_id`, the private key and this machine's clock",
            403 | 429 => "the installation is suspended, or over its rate limit",
            404 => "check `installation_id` and `api_url`",
            422 => "the installation lacks one of `repositories` or `permissions`",
            _ => "it sent no token",
        };
        return Err(Unavailable::new(format!(
            "{} answered {status}: {fix}",
            app.token_url.authority()
        )));
    };
    let expires = timestamp(&reply.expires_at).into_iter().fold(asked + TOKEN_LIFETIME, Ord::min);
    Ok(Lease::expiring(checked_token(&reply.token)?, expires))
}
