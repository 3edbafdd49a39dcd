//! What a service account's token says of itself. None of it is true until the API server says so.

use base64::prelude::*;
use jsonwebtoken::{Algorithm, DecodingKey};
use serde::{Deserialize, de::DeserializeOwned};

use super::register::Digest;
use crate::source::service_account;

pub struct AccountToken<'a> {
    pub text: &'a str,
    /// As `namespace/name`.
    pub account: String,
    /// Such as `system:serviceaccount:agents:coder`.
    pub user: String,
    pub audiences: Vec<String>,
    /// In seconds since 1970.
    pub expires: u64,
    pub pod: Option<Object>,
    pub key_id: Option<String>,
    /// The same in every token of one pod.
    pub bearer: Digest,
    algorithm: Option<Algorithm>,
}

#[derive(Deserialize)]
pub struct Object {
    pub name: String,
    pub uid: String,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
}

#[derive(Deserialize)]
struct Claims {
    iss: String,
    sub: String,
    aud: Vec<String>,
    exp: u64,
    /// The account, and whatever the token is bound to, each with its UID.
    #[serde(rename = "kubernetes.io")]
    objects: serde_json::Value,
}

impl<'a> AccountToken<'a> {
    pub fn read(token: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(token).ok()?;
        let [header, claims, _] = Vec::from_iter(text.splitn(4, '.'))[..] else { return None };
        let (header, claims): (Header, Claims) = (decode(header)?, decode(claims)?);
        let (namespace, name) =
            claims.sub.strip_prefix("system:serviceaccount:")?.split_once(':')?;
        let bearer = serde_json::to_vec(&(&header.kid, &claims.iss, &claims.sub, &claims.objects));
        Some(Self {
            text,
            account: service_account(namespace, name)?,
            pod: Option::deserialize(&claims.objects["pod"]).ok()?,
            bearer: Digest::of(&bearer.ok()?),
            user: claims.sub,
            audiences: claims.aud,
            expires: claims.exp,
            key_id: header.kid,
            algorithm: header.alg.parse().ok(),
        })
    }

    pub fn is_signed_by(&self, key: &DecodingKey) -> bool {
        let signed = self.algorithm.filter(|it| key.family().algorithms().contains(it));
        signed.zip(self.text.rsplit_once('.')).is_some_and(|(algorithm, (message, signature))| {
            jsonwebtoken::crypto::verify(signature, message.as_bytes(), key, algorithm)
                .unwrap_or(false)
        })
    }
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn token(account: &str, pod_uid: &str, expires: u64) -> String {
        let claims = json!({
            "iss": "cluster", "sub": format!("system:serviceaccount:{account}"), "aud": ["standin"],
            "exp": expires, "kubernetes.io": { "pod": { "name": "agent", "uid": pod_uid } },
        });
        let parts = [json!({ "alg": "RS256", "kid": "1" }), claims, json!("signature")];
        parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".")
    }

    proptest! {
        #[test]
        fn tokens_have_one_bearer_only_if_they_are_one_pods(
            accounts in ["[ab]:[ab]", "[ab]:[ab]"], uids in ["[12]", "[12]"], expiries: [u64; 2],
        ) {
            let texts = [0, 1].map(|n| token(&accounts[n], &uids[n], expiries[n]));
            let [first, second] = texts.each_ref().map(|it| AccountToken::read(it.as_bytes()).unwrap());
            prop_assert_eq!(&first.account, &accounts[0].replace(':', "/"));
            let is_one_pod = accounts[0] == accounts[1] && uids[0] == uids[1];
            prop_assert_eq!(first.bearer == second.bearer, is_one_pod);
        }
    }
}
