//! Puts secrets in the place of placeholders.
//!
//! [`SwapPlan::new`] decides, with no secret in reach. [`SwapPlan::apply`] then fetches the secrets and
//! writes them, in `Authorization` and the headers, query parameters, fields and path segment that
//! the policy names, and nowhere else.

mod body;
mod plan;
mod shape;

use std::sync::Arc;

use base64::prelude::*;
use bytes::Bytes;
use http::{
    HeaderName, HeaderValue, Uri,
    header::{CONTENT_LENGTH, Entry},
    request::Parts,
    uri::PathAndQuery,
};
use percent_encoding::percent_encode;
use secrecy::{ExposeSecret, SecretString};
use smallvec::SmallVec;
use zeroize::Zeroizing;

pub use self::body::{KeyFields, MAX_BODY};
use self::shape::Shape;
use super::{
    Minting, Unavailable, Vault,
    encode::{QUERY_ESCAPES, header_value},
    fields::{self, ValueAt},
    location::Material,
    login,
    mask::Sought,
    query,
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
    Field(ValueAt),
    /// Write the path's first segment in the entry's format.
    Segment,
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

    /// Gives the body to send, if it is no longer `body`.
    ///
    /// On an error the request must not be sent: it may still hold a placeholder.
    pub async fn apply(
        &self,
        head: &mut Parts,
        body: &[u8],
        vault: &Vault,
        minting: &impl Fn(usize) -> Minting,
    ) -> Result<Option<Bytes>, Refusal> {
        for name in &self.removed_headers {
            head.headers.remove(name);
        }
        let (mut parameters, mut values, mut segment) = (Vec::new(), Vec::new(), None);
        for (grant, edit) in &self.edits {
            let unavailable = |cause: Unavailable| unavailable(&grant.credential.service, &cause.0);
            let (sought, material) =
                match vault.secret(*grant, minting).await.map_err(unavailable)? {
                    Some(secret) => secret,
                    // The origin's 401 is how a client learns where to sign in.
                    None if matches!(edit, Edit::Add) => continue,
                    None => return Err(login::signed_out(&grant.credential.service)),
                };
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
                        *value =
                            shape.fill(value.as_bytes(), secret, sought).map_err(unavailable)?;
                    }
                }
                (Edit::Add, Material::Text(secret)) => {
                    let (inject, secret) = (grant.inject, secret.expose_secret().as_bytes());
                    let (before, after) = inject.format.split_once("%s").unwrap_or_default();
                    let value = match &inject.username {
                        Some(user) => basic(&[user.as_bytes(), b":", secret], sought),
                        None => header_value(&[before.as_bytes(), secret, after.as_bytes()]),
                    };
                    head.headers.insert(&inject.header, value.map_err(unavailable)?);
                }
                (Edit::Parameter(nth), Material::Text(secret)) => {
                    parameters.push((*nth, secret.clone()))
                }
                (Edit::Field(at), Material::Text(secret)) => {
                    values.push((at.clone(), secret.clone()))
                }
                (Edit::Segment, Material::Text(secret)) => {
                    segment = grant.inject.segment.as_ref().map(|format| filled(format, secret))
                }
                _ => return Err(unavailable(Unavailable::new("it cannot be sent this way"))),
            }
        }
        if !(parameters.is_empty() && self.removed_parameters.is_empty()) {
            head.uri = self.with_parameters(&head.uri, &parameters)?;
        }
        if let Some(segment) = segment {
            let target = head.uri.path_and_query().map_or("", PathAndQuery::as_str);
            let rest = &target[1 + first_segment(&head.uri).len()..];
            head.uri = with_target(&head.uri, Zeroizing::new(["/", &segment, rest].concat()))?;
        }
        let body = (!values.is_empty()).then(|| fields::with_values(body, values));
        Ok(body.inspect(|body| drop(head.headers.insert(CONTENT_LENGTH, body.len().into()))))
    }

    /// Every byte of the target but the swapped and removed parameters stays as it was sent.
    fn with_parameters(
        &self,
        uri: &Uri,
        secrets: &[(usize, SecretString)],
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
        with_target(uri, target)
    }
}

fn with_target(uri: &Uri, target: Zeroizing<String>) -> Result<Uri, Refusal> {
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = PathAndQuery::from_maybe_shared(Bytes::from_owner(target)).ok();
    Uri::from_parts(parts)
        .map_err(|_| Reason::RequestNotAllowed.because("its URL is too long to hold the secret"))
}

fn first_segment(uri: &Uri) -> &str {
    uri.path().split('/').nth(1).unwrap_or_default()
}

/// The secret goes as it is if it can, since few origins decode a key's `:`. Otherwise it is
/// encoded as in a query: the mask knows those two spellings.
fn filled(format: &str, secret: &SecretString) -> Zeroizing<String> {
    let (secret, (before, after)) =
        (secret.expose_secret(), format.split_once("%s").unwrap_or_default());
    let encoded =
        Zeroizing::new(percent_encode(secret.as_bytes(), QUERY_ESCAPES).collect::<String>());
    let is_plain =
        secret.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~:@=+".contains(&byte));
    Zeroizing::new([before, if is_plain { secret } else { &encoded }, after].concat())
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
