//! Decides what a call of a token endpoint asks for, or refuses it. Pure.

use std::sync::Arc;

use bytes::Bytes;
use http::{header::AUTHORIZATION, request::Parts};

use super::{Begun, SignIn, store::Client};
use crate::{
    credential::fields::{Field, Format, ValueAt, passes_for},
    policy::{Authority, Destination, Permit, Reason, Refusal},
};

/// RFC 6749 4.1 and RFC 8628. Any other grant trades one credential for another.
const SIGN_IN_GRANTS: [&str; 2] =
    ["authorization_code", "urn:ietf:params:oauth:grant-type:device_code"];
/// What a refresh must repeat of the sign-in.
const OF_THE_CLIENT: [&str; 3] = ["client_id", "client_secret", "resource"];

pub struct TokenCall {
    /// Of the credential, in the policy.
    pub position: usize,
    pub sign_in: Arc<SignIn>,
    asks: Asks,
}

pub(super) enum Asks {
    SignIn(Client),
    /// The refresh placeholder is here.
    Refresh(ValueAt),
}

impl TokenCall {
    pub const MAX_BODY: usize = 64 << 10;

    /// Waits for its turn at the endpoint. `body` is the one that was read.
    pub async fn begin(self, body: Bytes) -> Result<Begun, Refusal> {
        self.sign_in.begin(self.asks, body).await
    }

    /// The entries of the token endpoints that a request calls. Several services may share one.
    pub fn endpoints<'p>(
        permit: &Permit<'p>,
        head: &Parts,
    ) -> Result<Vec<Destination<'p>>, Refusal> {
        let (mut called, mut doubt) = (Vec::new(), None);
        for entry in permit.destinations().iter().filter(|to| to.inject.is_token_endpoint) {
            match entry.credential.login().map(|login| login.is_called_by(head, permit.tls())) {
                Some(Ok(true)) => called.push(*entry),
                Some(Err(refusal)) => doubt = Some(refusal),
                Some(Ok(false)) | None => {}
            }
        }
        doubt.filter(|_| called.is_empty()).map_or(Ok(called), Err)
    }

    /// `body` is `None` if it is over [`Self::MAX_BODY`].
    pub fn read<'v>(
        endpoints: &[Destination<'_>],
        head: &Parts,
        body: Option<&[u8]>,
        sign_in: impl Fn(usize) -> Option<&'v Arc<SignIn>>,
    ) -> Result<Self, Refusal> {
        let names = [&["grant_type", "refresh_token", "code"][..], &OF_THE_CLIENT].concat();
        let fields = (body.zip(Format::declared(&head.headers)))
            .filter(|(body, format)| Format::apparent(body) == *format)
            .and_then(|(body, format)| format.fields(body, &names))
            .ok_or_else(|| ambiguous("it is not plain JSON or a form, of at most 64 KiB"))?;
        let open: Vec<_> = (endpoints.iter())
            .filter_map(|to| Some((to, sign_in(to.grant()?.position)?)))
            .collect();
        let Some(first) = open.first() else {
            return Err(foreign("no sign-in is taken here, since a key serves these hosts")
                .fix("to sign in, start again without that key"));
        };
        let call = |(to, sign_in): &(&Destination, &Arc<SignIn>), asks| Self {
            position: to.position,
            sign_in: Arc::clone(sign_in),
            asks,
        };
        let grant = match only(&fields, "grant_type")? {
            // GitHub's exchange of a code names no grant.
            None if only(&fields, "code")?.is_some() => SIGN_IN_GRANTS[0],
            named => named.map_or("", |field| &field.value),
        };
        match only(&fields, "refresh_token")? {
            Some(token) => {
                let own = open.iter().find(|(_, it)| it.placeholders.refresh == token.value);
                let own = own.filter(|_| grant == "refresh_token").ok_or_else(|| {
                    foreign("`refresh_token` holds a token that standin did not issue")
                        .fix("sign in again, in the sandbox")
                })?;
                Ok(call(own, Asks::Refresh(token.at.clone())))
            }
            None if SIGN_IN_GRANTS.contains(&grant) => {
                let meant = open.iter().find(|(to, _)| is_resource(to, &fields));
                let kept = fields.iter().filter(|field| OF_THE_CLIENT.contains(&&*field.name));
                let authorization = head.headers.get(AUTHORIZATION).and_then(|v| v.to_str().ok());
                let client = Client {
                    fields: kept.map(|field| (field.name.clone(), field.value.clone())).collect(),
                    authorization: authorization.map(str::to_owned),
                };
                Ok(call(meant.unwrap_or(first), Asks::SignIn(client)))
            }
            None => Err(Reason::KeyMinting.because(
                "this grant would mint another key: only a sign-in by code or device, and its refresh, may pass",
            )),
        }
    }
}

/// The field of this name, if there is one and no origin could find another.
fn only<'f>(fields: &'f [Field], name: &str) -> Result<Option<&'f Field>, Refusal> {
    match Vec::from_iter(fields.iter().filter(|field| passes_for(&field.name, name)))[..] {
        [] => Ok(None),
        [field] if field.name == name => field.doubt.map(ambiguous).map_or(Ok(Some(field)), Err),
        _ => Err(ambiguous(&format!("`{name}` is repeated, or spelt another way"))),
    }
}

/// Whether the call says that its token is for one of the credential's hosts (RFC 8707).
fn is_resource(endpoint: &Destination<'_>, fields: &[Field]) -> bool {
    let urls = fields.iter().filter(|field| field.name == "resource");
    urls.filter_map(|field| url::Url::parse(&field.value).ok())
        .filter_map(|url| Authority::parse(url.authority(), Some(443)).ok())
        .any(|target| endpoint.credential.key_entries().any(|it| it.scope.host.matches(&target)))
}

fn foreign(why: &str) -> Refusal {
    Reason::ForeignCredential.because(why)
}

fn ambiguous(why: &str) -> Refusal {
    Reason::AmbiguousRequest.because(format!("this request for a token cannot be judged: {why}"))
}
