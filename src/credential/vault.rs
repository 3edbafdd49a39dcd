//! The secrets of one policy, kept current. One is handed out only against a [`Grant`].

use std::{path::Path, sync::Arc, time::SystemTime};

use futures_util::future::join_all;

use super::{
    FILE_SUFFIX, Minting, Placeholders, Seed, Unavailable,
    cached::{Cached, Lease},
    mask::{Mask, OnMasked, Sought},
    origin::{Material, Origin, ReadError},
};
use crate::{
    environment::Variables,
    policy::{Credential, Grant, Kind, Permit, Source},
};

/// What outlasts a reload.
pub struct Keeper {
    pub seed: Seed,
    pub on_masked: OnMasked,
}

pub struct Vault {
    /// By the credential's position in the policy. A missing secret has none.
    slots: Vec<Option<Arc<Slot>>>,
    placeholders: Placeholders,
}

pub(super) struct Slot {
    pub credential: Credential,
    origin: Origin,
    read: Arc<Cached<Material>>,
    minted: Arc<Cached<Material>>,
    pub sought: Sought,
}

/// A secret that could not be had at start.
#[derive(Debug)]
pub struct Missing {
    pub position: usize,
    pub fix: String,
    /// Its source exists but holds nothing usable, which even `optional` does not excuse.
    pub is_invalid: bool,
}

impl Vault {
    /// Reads every secret, and marks the `inject` entries of those that are missing. Secrets that
    /// `previous` holds from the same source are carried over.
    pub async fn open(
        keeper: &Keeper,
        credentials: &mut [Credential],
        variables: Variables<'_>,
        previous: Option<&Self>,
    ) -> (Self, Vec<Missing>) {
        let opened = join_all(credentials.iter().map(|credential| async move {
            let kept = previous.into_iter().flat_map(|vault| vault.slots.iter().flatten());
            match kept.into_iter().find(|slot| slot.credential.has_source_of(credential)) {
                _ if !credential.is_usable() => Ok(None),
                Some(slot) => Ok(Some(slot.clone())),
                None => Slot::open(credential, keeper, variables).await.map(Some),
            }
        }));
        let (mut slots, mut missing) = (Vec::new(), Vec::new());
        for (position, (slot, credential)) in
            opened.await.into_iter().zip(&mut *credentials).enumerate()
        {
            slots.push(slot.unwrap_or_else(|error| {
                let is_invalid = matches!(error, ReadError::Invalid(_));
                let fix = Unavailable::from(error).to_string();
                for inject in &mut credential.inject {
                    inject.unavailable.get_or_insert_with(|| fix.as_str().into());
                }
                missing.push(Missing { position, fix, is_invalid });
                None
            }));
        }
        (Self { slots, placeholders: Placeholders::new(&keeper.seed, credentials) }, missing)
    }

    pub fn placeholders(&self) -> &Placeholders {
        &self.placeholders
    }

    /// Where a secret was found, in words.
    pub fn origin(&self, position: usize) -> Option<String> {
        Some(self.slots[position].as_ref()?.origin.to_string())
    }

    /// The files that hold secrets.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.slots.iter().flatten().filter_map(|slot| match &slot.origin {
            Origin::File(path) => Some(path.as_path()),
            _ => None,
        })
    }

    /// Whether `text`, which is bound for the sandbox, would give a secret away.
    pub fn has_secret_in(&self, text: &[u8]) -> bool {
        self.slots.iter().flatten().any(|slot| slot.sought.is_in(text))
    }

    /// What to look for in the reply. Take it after the swap, so that it knows what was sent.
    pub fn mask(&self, permit: &Permit<'_>) -> Option<Mask> {
        Mask::new(self.sent_to(permit).map(|slot| &slot.sought))
    }

    /// Whether replies from the permitted host will be masked.
    pub fn masks(&self, permit: &Permit<'_>) -> bool {
        self.sent_to(permit).next().is_some()
    }

    /// A host that a kit names but that was not granted has no secret to echo, and must not learn
    /// one by seeing which of its guesses the mask holds back.
    fn sent_to(&self, permit: &Permit<'_>) -> impl Iterator<Item = &Arc<Slot>> + Clone {
        let granted = permit.destinations().iter().filter(|to| to.inject.unavailable.is_none());
        granted.filter_map(|to| self.slots[to.position].as_ref())
    }

    pub(super) async fn secret(
        &self,
        grant: Grant<'_>,
        minting: &impl Fn(usize) -> Minting,
    ) -> Result<(&Slot, Arc<Material>), Unavailable> {
        let slot =
            self.slots[grant.position].as_ref().ok_or_else(|| Unavailable::new("it is missing"))?;
        let is_minted = matches!(slot.credential.kind, Kind::OAuth(_) | Kind::GithubApp(_));
        let cached = if is_minted { &slot.minted } else { &slot.read };
        let material = match cached.fresh(SystemTime::now()) {
            Some(outcome) => outcome,
            None if is_minted => {
                Box::pin(cached.get(slot.clone().mint(minting(grant.position)))).await
            }
            None => Box::pin(slot.clone().source()).await,
        };
        Ok((slot, material?))
    }
}

impl Slot {
    async fn open(
        credential: &Credential,
        keeper: &Keeper,
        variables: Variables<'_>,
    ) -> Result<Arc<Self>, ReadError> {
        let origin = Origin::find(credential, variables)?;
        let lease = origin.read(&credential.kind).await.map_err(|error| {
            match (error, &credential.source) {
                (ReadError::Absent(_), Source::Default { variables }) => ReadError::Absent(
                    Unavailable::new(how_to_provide(&credential.service, variables)),
                ),
                (error, _) => error,
            }
        })?;
        let sought = Sought::new(credential.service.clone(), keeper.on_masked.clone());
        let slot = Self {
            credential: credential.clone(),
            origin,
            read: Cached::new(),
            minted: Cached::new(),
            sought,
        };
        slot.read.store(slot.noted(Ok(lease)), SystemTime::now()).map_err(ReadError::Invalid)?;
        Ok(Arc::new(slot))
    }

    async fn source(self: Arc<Self>) -> Result<Arc<Material>, Unavailable> {
        let fetch = |slot: Arc<Self>| async move {
            slot.noted(slot.origin.read(&slot.credential.kind).await.map_err(Unavailable::from))
        };
        self.read.get(fetch(self.clone())).await
    }

    async fn mint(self: Arc<Self>, minting: Minting) -> Result<Lease<Material>, Unavailable> {
        let source = self.clone().source().await?;
        self.noted(minting.mint(&self.credential, &source).await)
    }

    /// Has a new value masked from now on, or tells the person why there is none.
    fn noted(
        &self,
        outcome: Result<Lease<Material>, Unavailable>,
    ) -> Result<Lease<Material>, Unavailable> {
        match &outcome {
            Ok(lease) => self.sought.add(&lease.value.secrets()),
            Err(cause) => {
                tracing::warn!("cannot renew the secret of {}: {cause}", self.credential.service)
            }
        }
        outcome
    }
}

fn how_to_provide(service: &str, variables: &[String]) -> String {
    match variables.first() {
        Some(name) => {
            format!("export {name} or {name}{FILE_SUFFIX}, or run `standin secret set {service}`")
        }
        None => format!("run `standin secret set {service}`"),
    }
}
