//! Puts secrets in the place of placeholders.
//!
//! [`SwapPlan::new`] decides, with no secret in reach. [`SwapPlan::apply`] then fetches the secrets and
//! writes them, in `Authorization` and the headers and query parameters that the policy names, and
//! nowhere else.

mod plan;
mod query;
mod shape;

use std::sync::Arc;

use base64::prelude::*;
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Uri, header::Entry, request::Parts, uri::PathAndQuery};
use percent_encoding::percent_encode;
use secrecy::ExposeSecret;
use smallvec::SmallVec;
use zeroize::Zeroizing;

use self::shape::Shape;
use super::{
    Minting, Unavailable, Vault,
    encode::{QUERY_ESCAPES, header_value},
    location::Material,
    mask::Sought,
};
use crate::policy::{Grant, Reason, Refusal};

/// What to change on one request.
#[derive(Debug, Default)]
pub struct SwapPlan<'p> {
    edits: SmallVec<[(Grant<'p>, Edit); 1]>,
    /// Where `foreign: replace` found another key. Parameters are counted from 0.
    removed_headers: Vec<HeaderName>,
    removed_parameters: Vec<usize>,
}

#[derive(Debug)]
enum Edit {
    /// Rewrite the `nth` value of the header.
    Header {
        name: HeaderName,
        nth: usize,
        shape: Shape,
    },
    Parameter(usize),
    /// Add the entry's header.
    Add,
    #[cfg(feature = "aws")]
    Sign(Box<super::sign::Signing>),
}

impl SwapPlan<'_> {
    /// The services whose secrets the request gets, each once.
    pub fn services(&self) -> SmallVec<[Arc<str>; 1]> {
        let mut services: SmallVec<[_; 1]> =
            self.edits.iter().map(|(grant, _)| grant.credential.service.clone()).collect();
        services.sort();
        services.dedup();
        services
    }

    /// Whether [`apply`](Self::apply) must be given the whole body, to sign it.
    pub fn needs_body(&self) -> bool {
        self.edits.iter().any(|(_, edit)| match edit {
            #[cfg(feature = "aws")]
            Edit::Sign(signing) => signing.needs_body(),
            _ => false,
        })
    }

    /// On an error the request must not be sent: it may still hold a placeholder.
    #[cfg_attr(not(feature = "aws"), expect(unused_variables))]
    pub async fn apply(
        &self,
        head: &mut Parts,
        body: &[u8],
        vault: &Vault,
        minting: &impl Fn(usize) -> Minting,
    ) -> Result<(), Refusal> {
        for name in &self.removed_headers {
            head.headers.remove(name);
        }
        let mut parameters = Vec::new();
        for (grant, edit) in &self.edits {
            let unavailable = |cause: Unavailable| unavailable(&grant.credential.service, &cause.0);
            let (slot, material) = vault.secret(*grant, minting).await.map_err(unavailable)?;
            match (edit, &*material) {
                #[cfg(feature = "aws")]
                (Edit::Sign(signing), Material::Aws(keys)) => {
                    signing.apply(head, keys, body, std::time::SystemTime::now())?
                }
                (Edit::Header { name, nth, shape }, Material::Text(secret)) => {
                    if let Entry::Occupied(mut values) = head.headers.entry(name)
                        && let Some(value) = values.iter_mut().nth(*nth)
                    {
                        let secret = secret.expose_secret().as_bytes();
                        *value = shape
                            .fill(value.as_bytes(), secret, &slot.sought)
                            .map_err(unavailable)?;
                    }
                }
                (Edit::Add, Material::Text(secret)) => {
                    let (inject, secret) = (grant.inject, secret.expose_secret().as_bytes());
                    let (before, after) = inject.format.split_once("%s").unwrap_or_default();
                    let value = match &inject.username {
                        Some(user) => basic(&[user.as_bytes(), b":", secret], &slot.sought),
                        None => header_value(&[before.as_bytes(), secret, after.as_bytes()]),
                    };
                    head.headers.insert(&inject.header, value.map_err(unavailable)?);
                }
                (Edit::Parameter(nth), Material::Text(secret)) => {
                    parameters.push((*nth, secret.clone()))
                }
                _ => return Err(unavailable(Unavailable::new("it cannot be sent this way"))),
            }
        }
        if !(parameters.is_empty() && self.removed_parameters.is_empty()) {
            head.uri = self.with_parameters(&head.uri, &parameters)?;
        }
        Ok(())
    }

    /// Every byte of the target but the swapped and removed parameters stays as it was sent.
    fn with_parameters(
        &self,
        uri: &Uri,
        secrets: &[(usize, secrecy::SecretString)],
    ) -> Result<Uri, Refusal> {
        let mut target = Zeroizing::new(format!("{}?", uri.path()));
        for (nth, parameter) in query::parameters(uri).enumerate() {
            if let Some((_, secret)) = secrets.iter().find(|(at, _)| *at == nth) {
                let secret = percent_encode(secret.expose_secret().as_bytes(), QUERY_ESCAPES);
                target.extend(
                    [parameter.name, "="].into_iter().chain(secret).chain([parameter.separator]),
                );
            } else if !self.removed_parameters.contains(&nth) {
                target.push_str(parameter.whole);
            }
        }
        let mut parts = uri.clone().into_parts();
        parts.path_and_query = PathAndQuery::from_maybe_shared(Bytes::from_owner(target)).ok();
        Uri::from_parts(parts).map_err(|_| {
            Reason::RequestNotAllowed.because("its URL is too long to hold the secret")
        })
    }
}

fn unavailable(service: &Arc<str>, fix: &str) -> Refusal {
    Reason::SecretUnavailable
        .because(format!("the secret of service `{service}` is not available"))
        .fix(fix)
}

fn basic(parts: &[&[u8]], sought: &Sought) -> Result<HeaderValue, Unavailable> {
    let encoded = Zeroizing::new(BASE64_STANDARD.encode(&*Zeroizing::new(parts.concat())));
    sought.add_basic(encoded.as_bytes());
    header_value(&[b"Basic ", encoded.as_bytes()])
}

#[cfg(test)]
mod tests;
