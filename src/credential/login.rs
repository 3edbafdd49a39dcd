//! A sign-in that the client makes by itself. The tokens stay here, and the client gets placeholders.
//!
//! The store on disk is the only copy, and is read for each use. So a sign-in, a refresh or
//! `standin logout` in any process holds at once in all.

mod call;
mod file;
mod reply;
mod store;

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use http::Response;
use secrecy::{ExposeSecret, SecretString};
use url::form_urlencoded::Serializer;
use zeroize::Zeroizing;

use self::{
    call::Asks,
    reply::TokenReply,
    store::{Locked, Record, Store},
};
pub use self::{
    call::TokenCall,
    store::{forget, services},
};
use super::{
    Minting, Seed, Unavailable, fields,
    mask::{Mask, OnMasked, Sought},
};
use crate::policy::{Credential, Login, Reason, Refusal};

pub struct SignIn {
    service: Arc<str>,
    login: Login,
    refreshes_itself: bool,
    store: Store,
    placeholders: TokenPlaceholders,
    was_signed_in: AtomicBool,
    pub(super) sought: Sought,
}

/// They follow from a seed beside the sign-ins, so those that a client has stored stay good.
struct TokenPlaceholders {
    access: String,
    refresh: String,
    /// In place of an ID token's signature.
    id: String,
}

/// What becomes of a call of the token endpoint.
pub enum Begun {
    /// Another sandbox refreshed while this one waited, and its reply serves both.
    Answered(Response<Bytes>),
    /// This body is to be sent.
    Send(Bytes, Box<Turn>),
}

/// The sole right to call the token endpoint, among all of the user's proxies.
pub struct Turn {
    sign_in: Arc<SignIn>,
    locked: Locked,
    record: Record,
}

/// Why a reply of the token endpoint does not pass.
pub enum Withheld {
    Unreadable(&'static str),
    Refused(Refusal),
}

impl SignIn {
    /// With no `folder`, nobody is signed in or can be.
    pub(super) async fn open(
        credential: &Credential,
        login: &Login,
        folder: Option<&Path>,
        on_masked: OnMasked,
    ) -> Result<Arc<Self>, Unavailable> {
        let service = credential.service.clone();
        let store = Store::new(folder, &service, &login.token_url);
        let seed = store.seed().await?.unwrap_or_else(Seed::random);
        let named = |token| seed.placeholder(&credential.prefix, &format!("{service} {token}"));
        let sign_in = Self {
            placeholders: TokenPlaceholders {
                access: named("access"),
                refresh: named("refresh"),
                id: named("id"),
            },
            refreshes_itself: client_may_lack_refresh(credential),
            sought: Sought::new(service.clone(), on_masked),
            was_signed_in: AtomicBool::new(false),
            login: login.clone(),
            service,
            store,
        };
        sign_in.read().await?;
        Ok(Arc::new(sign_in))
    }

    pub fn service(&self) -> &str {
        &self.service
    }

    /// As of its last use, or the start.
    pub fn is_signed_in(&self) -> bool {
        self.was_signed_in.load(Relaxed)
    }

    /// The port that the browser must reach, while there is no sign-in.
    pub fn callback_port(&self) -> Option<u16> {
        self.login.callback_port.filter(|_| !self.is_signed_in())
    }

    /// Where under its home the client keeps a sign-in, and what is to be there: placeholders, or
    /// no file if nobody is signed in. It blocks.
    pub fn file(&self) -> Option<(&Path, Option<String>)> {
        let file = self.login.file.as_ref()?;
        let record = self.store.read_now().ok().flatten();
        Some((&file.path, record.map(|it| file::fill(&file.template, &it, &self.placeholders))))
    }

    pub(super) fn is_for(&self, credential: &Credential) -> bool {
        self.service == credential.service
            && credential.login() == Some(&self.login)
            && self.refreshes_itself == client_may_lack_refresh(credential)
    }

    pub(super) fn placeholder(&self) -> &str {
        &self.placeholders.access
    }

    /// `None` while nobody is signed in.
    pub(super) async fn access_token(
        self: &Arc<Self>,
        minting: impl FnOnce() -> Minting,
    ) -> Result<Option<SecretString>, Unavailable> {
        let mut record = self.read().await?;
        if self.refreshes_itself && record.as_ref().is_some_and(Record::is_due) {
            // In a task of its own, so that a client that leaves cannot abandon it half done.
            let refreshed = tokio::spawn(self.clone().refresh(minting())).await;
            if let Err(cause) = refreshed.map_err(Unavailable::new).flatten() {
                tracing::warn!("cannot refresh the sign-in of {}: {cause}", self.service);
            }
            record = self.read().await?;
        }
        Ok(record.map(|record| record.access.0))
    }

    /// Takes the lock, and decides on the call by what is stored then.
    async fn begin(self: Arc<Self>, asks: Asks, body: Bytes) -> Result<Begun, Refusal> {
        let failed = |cause| self.unavailable(cause);
        let before = self.read().await.map_err(failed)?.map(|record| record.received);
        let locked = self.store.lock().await.map_err(failed)?;
        let (body, record) = match (asks, self.read().await.map_err(failed)?) {
            (Asks::SignIn(client), None) => (body, Record::new(client)),
            (Asks::SignIn(_), Some(_)) => return Err(second_sign_in(&self.service)),
            (Asks::Refresh(_), Some(record)) if before != Some(record.received) => {
                return Ok(Begun::Answered(reply::again(&record)));
            }
            (Asks::Refresh(at), Some(record)) if let Some(token) = record.refresh.clone() => {
                (fields::with_values(&body, vec![(at, token.0)]), record)
            }
            (Asks::Refresh(_), _) => return Err(signed_out(&self.service)),
        };
        Ok(Begun::Send(body, Box::new(Turn { sign_in: self, locked, record })))
    }

    async fn refresh(self: Arc<Self>, minting: Minting) -> Result<(), Unavailable> {
        let locked = self.store.lock().await?;
        let Some(mut record) = self.read().await?.filter(Record::is_due) else { return Ok(()) };
        let Some(token) = &record.refresh else { return Ok(()) };
        let form = Serializer::new(String::new())
            .append_pair("grant_type", "refresh_token")
            .append_pair("refresh_token", token.0.expose_secret())
            .extend_pairs(&record.client.fields)
            .finish();
        let body = Bytes::from_owner(Zeroizing::new(form.into_bytes()));
        let basic = record.client.authorization.as_ref().and_then(|value| value.parse().ok());
        // Saved first, so that a provider that refuses is not asked again on every request.
        record.postpone();
        locked.write(&record).await?;
        let (url, kind) = (&self.login.token_url, "application/x-www-form-urlencoded");
        let reply = minting.send(url, kind, basic, body).await?;
        let finished = Turn { sign_in: self.clone(), locked, record }.finish(reply).await;
        finished.map(drop).map_err(|withheld| match withheld {
            Withheld::Unreadable(why) => Unavailable::new(format!("the reply {why}")),
            Withheld::Refused(refusal) => Unavailable::new(refusal.message),
        })
    }

    /// Has what it reads masked from now on.
    async fn read(&self) -> Result<Option<Record>, Unavailable> {
        let record = self.store.read().await?;
        self.was_signed_in.store(record.is_some(), Relaxed);
        record.iter().for_each(|record| self.sought.add(&record.secrets()));
        Ok(record)
    }

    fn unavailable(&self, cause: Unavailable) -> Refusal {
        Reason::SecretUnavailable
            .because(format!("the sign-in of service `{}` cannot be used", self.service))
            .fix(cause.to_string())
    }
}

impl Turn {
    /// Keeps the tokens in the endpoint's reply, and only then gives the reply for the client.
    pub async fn finish(self, reply: Response<Bytes>) -> Result<Response<Bytes>, Withheld> {
        let Self { sign_in, locked, mut record } = self;
        let (service, is_new) = (&sign_in.service, record.secrets().is_empty());
        let reply = TokenReply::read(reply, &sign_in.login).map_err(Withheld::Unreadable)?;
        let is_granted = reply.give_tokens_to(&mut record).map_err(Withheld::Unreadable)?;
        sign_in.sought.add(&[reply.secrets(), record.secrets()].concat());
        let mask = Mask::new(std::iter::once(&sign_in.sought));
        let shown = reply.for_client(mask.as_ref(), is_granted.then_some(&sign_in.placeholders));
        if is_granted {
            reply::remember(&shown, &mut record);
            let kept = locked.write(&record).await;
            kept.map_err(|cause| Withheld::Refused(sign_in.unavailable(cause)))?;
            sign_in.was_signed_in.store(true, Relaxed);
        }
        match (is_new, is_granted) {
            (true, true) => tracing::info!("signed in to {service}"),
            // The sandbox can bring this about, so it never frees the way for another sign-in.
            (false, false) if shown.status().is_client_error() => tracing::warn!(
                "{service} refused a refresh: to sign in again, first run `standin logout {service}`"
            ),
            _ => {}
        }
        Ok(shown)
    }
}

/// Whether the client can use the sign-in with only the access placeholder, or with nothing.
fn client_may_lack_refresh(credential: &Credential) -> bool {
    !credential.env.is_empty()
        || credential.inject.iter().any(|inject| inject.adds_header() || inject.git.is_some())
}

pub(super) fn signed_out(service: &str) -> Refusal {
    Reason::SignedOut
        .because(format!("nobody is signed in to service `{service}`: sign in again"))
        .fix("sign in with the client's own command, in the sandbox")
}

fn second_sign_in(service: &str) -> Refusal {
    let fix = format!("to change accounts, run `standin logout {service}` outside the sandbox");
    Reason::ForeignCredential
        .because(format!("service `{service}` has a sign-in already: {fix}"))
        .fix(fix)
}
