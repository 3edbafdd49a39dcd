//! The secrets of one policy, kept current. One is handed out only against a [`Grant`].

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use futures_util::future::join_all;
use http::request::Parts;
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use zeroize::Zeroizing;

use super::{
    DISTINCTIVE, FILE_SUFFIX, Minting, Placeholders, Seed, Unavailable,
    cached::{Cached, Lease},
    location::{Location, Material, ReadError},
    login::SignIn,
    mask::{Mask, OnMasked, Sought},
    mint::Inputs,
    rejected::{self, Rejected},
};
use crate::{
    environment::Variables,
    policy::{Credential, Grant, Kind, Permit, SecretSource},
};

/// What outlasts a reload.
pub struct VaultSettings {
    pub seed: Seed,
    pub on_masked: OnMasked,
    /// Where sign-ins are kept. Without it there are none.
    pub logins: Option<PathBuf>,
}

pub struct Vault {
    /// By the credential's position in the policy. A missing secret has none.
    opened: Vec<Option<Arc<OpenCredential>>>,
    /// Likewise. One that gives way to a key has none.
    sign_ins: Vec<Option<Arc<SignIn>>>,
    placeholders: Placeholders,
    warning: Option<String>,
}

/// A credential whose secret was found.
struct OpenCredential {
    credential: Credential,
    source: Supply,
    client_secret: Option<Supply>,
    minted: Arc<Cached<Material>>,
    rejected: Mutex<Rejected>,
    sought: Sought,
}

/// Where a secret is, and what was last read there.
struct Supply {
    location: Location,
    read: Arc<Cached<Material>>,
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
        vault_settings: &VaultSettings,
        credentials: &mut [Credential],
        variables: Variables<'_>,
        previous: Option<&Self>,
    ) -> (Self, Vec<Missing>) {
        let outcomes = join_all(credentials.iter().map(|credential| async move {
            let kept = previous.into_iter().flat_map(|vault| vault.opened.iter().flatten());
            match kept.into_iter().find(|open| open.credential.has_source_of(credential)) {
                _ if !credential.is_usable() || credential.login().is_some() => Ok(None),
                Some(open) => Ok(Some(open.clone())),
                None => OpenCredential::open(credential, vault_settings, variables).await.map(Some),
            }
        }));
        let (mut opened, mut missing) = (Vec::new(), Vec::new());
        let (mut locked_out, mut lock_cause) = (Vec::new(), None);
        for (position, (outcome, credential)) in
            outcomes.await.into_iter().zip(&mut *credentials).enumerate()
        {
            opened.push(outcome.unwrap_or_else(|error| {
                let is_invalid = matches!(error, ReadError::Invalid(_));
                if let (ReadError::Locked(cause), true) = (&error, credential.optional) {
                    locked_out.push(credential.service.clone());
                    lock_cause.get_or_insert_with(|| cause.clone());
                }
                let fix = Unavailable::from(error).to_string();
                credential.withhold(&fix);
                missing.push(Missing { position, fix, is_invalid });
                None
            }));
        }
        let warning = lock_cause
            .map(|cause| format!("no key was read for {}: {cause}", locked_out.join(", ")));
        let mut sign_ins = Vec::new();
        for position in 0..credentials.len() {
            let outcome = open_sign_in(vault_settings, credentials, position, previous).await;
            sign_ins.push(outcome.unwrap_or_else(|cause| {
                credentials[position].withhold(&cause.to_string());
                missing.push(Missing { position, fix: cause.to_string(), is_invalid: true });
                None
            }));
        }
        let texts = credentials.iter().zip(&sign_ins).map(|(credential, sign_in)| match sign_in {
            Some(sign_in) => sign_in.placeholder().to_owned(),
            // It may share its service with a key.
            None if credential.login().is_some() => Seed::random().placeholder("", ""),
            None => vault_settings.seed.placeholder(&credential.prefix, &credential.service),
        });
        let placeholders = Placeholders::new(texts.collect());
        let vault = Self { opened, sign_ins, placeholders, warning };
        // At once, since it may be why the start is about to fail for want of any key.
        if let Some(warning) = vault.warning() {
            tracing::warn!("warning: {warning}");
        }
        (vault, missing)
    }

    /// Names the optional credentials that are left out only because the keychain would not answer.
    pub fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    pub fn placeholders(&self) -> &Placeholders {
        &self.placeholders
    }

    /// Where a secret was found, in words.
    pub fn location(&self, position: usize) -> Option<String> {
        match self.sign_in(position) {
            Some(_) => Some("a sign-in in the sandbox".to_owned()),
            None => Some(self.opened[position].as_ref()?.source.location.to_string()),
        }
    }

    /// The sign-ins that are in use or can be made.
    pub fn logins(&self) -> impl Iterator<Item = &SignIn> {
        self.sign_ins.iter().flatten().map(|sign_in| &**sign_in)
    }

    pub fn sign_in(&self, position: usize) -> Option<&Arc<SignIn>> {
        self.sign_ins[position].as_ref()
    }

    /// The files that hold secrets.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let supplies = self.opened.iter().flatten().flat_map(|open| open.supplies());
        supplies.filter_map(|supply| match &supply.location {
            Location::File(path) => Some(path.as_path()),
            _ => None,
        })
    }

    /// Whether `text`, which is bound for the sandbox, would give a secret away.
    pub fn has_secret_in(&self, text: &[u8]) -> bool {
        (0..self.opened.len()).filter_map(|at| self.sought(at)).any(|sought| sought.is_in(text))
    }

    /// `text` with the placeholder in the place of each secret that a source gave.
    pub fn with_placeholders(&self, text: &[u8]) -> Vec<u8> {
        let mut text = Zeroizing::new(text.to_vec());
        for (position, open) in self.opened.iter().enumerate() {
            let supplies = open.iter().flat_map(|open| open.supplies());
            for material in supplies.filter_map(|supply| supply.read.last()) {
                for secret in material.secrets().into_iter().map(|it| it.expose_secret().as_bytes())
                {
                    if secret.len() >= DISTINCTIVE || secret == *text {
                        text = replaced(&text, secret, self.placeholders.text(position).as_bytes());
                    }
                }
            }
        }
        std::mem::take(&mut text)
    }

    /// What to look for in the reply. Take it after the swap, so that it knows what was sent.
    pub fn mask(&self, permit: &Permit<'_>) -> Option<Mask> {
        Mask::new(sent_to(permit).filter_map(|at| self.sought(at)))
    }

    /// Whether replies from the permitted host will be masked.
    pub fn masks(&self, permit: &Permit<'_>) -> bool {
        sent_to(permit).any(|at| self.sought(at).is_some())
    }

    /// Takes a request, as it was sent, that was answered with 401. A minted token on it may have
    /// been revoked, so the next request gets a new one.
    pub fn note_unauthorized(&self, permit: &Permit<'_>, sent: &Parts) {
        for open in sent_to(permit).filter_map(|at| self.opened[at].as_ref()) {
            open.minted.drop_if(|token, expires| {
                rejected::carries(sent, token)
                    && open.rejected.lock().admit(token, expires, SystemTime::now())
            });
        }
    }

    fn sought(&self, position: usize) -> Option<&Sought> {
        let of_key = self.opened[position].as_ref().map(|open| &open.sought);
        of_key.or_else(|| Some(&self.sign_in(position)?.sought))
    }

    /// `None` is a sign-in that nobody has made yet.
    pub(super) async fn secret(
        &self,
        grant: Grant<'_>,
        minting: &impl Fn(usize) -> Minting,
    ) -> Result<Option<(&Sought, Arc<Material>)>, Unavailable> {
        if let Some(sign_in) = self.sign_in(grant.position) {
            let token = Box::pin(sign_in.access_token(|| minting(grant.position))).await?;
            return Ok(token.map(|token| (&sign_in.sought, Arc::new(Material::Text(token)))));
        }
        let open = self.opened[grant.position]
            .as_ref()
            .ok_or_else(|| Unavailable::new("it is missing"))?;
        let is_minted = matches!(open.credential.kind, Kind::OAuth(_) | Kind::GithubApp(_));
        let cached = if is_minted { &open.minted } else { &open.source.read };
        let material = match cached.fresh(SystemTime::now()) {
            Some(outcome) => outcome,
            None if is_minted => {
                Box::pin(cached.get(open.clone().mint(minting(grant.position)))).await
            }
            None => Box::pin(open.current(&open.source)).await,
        };
        Ok(Some((&open.sought, material?)))
    }
}

/// A host that a kit names but that was not granted has no secret to echo, and must not learn one
/// by seeing which of its guesses the mask holds back.
fn sent_to(permit: &Permit<'_>) -> impl Iterator<Item = usize> {
    let granted = permit.destinations().iter().filter(|to| to.inject.unavailable.is_none());
    granted.map(|to| to.position)
}

/// Call it once the keys are read. Beside a key, a sign-in could only be an outsider's account.
async fn open_sign_in(
    vault_settings: &VaultSettings,
    credentials: &mut [Credential],
    position: usize,
    previous: Option<&Vault>,
) -> Result<Option<Arc<SignIn>>, Unavailable> {
    let credential = &credentials[position];
    let Some(login) = credential.login().filter(|_| credential.is_usable()) else {
        return Ok(None);
    };
    if let Some(key) = credentials.iter().find(|other| credential.gives_way_to(other)) {
        let why = format!("the key of `{}` is used in place of a sign-in", key.service);
        credentials[position].withhold(&why);
        return Ok(None);
    }
    // Its mask knows tokens that the store no longer has.
    let mut kept = previous.into_iter().flat_map(|vault| vault.sign_ins.iter().flatten());
    if let Some(sign_in) = kept.find(|sign_in| sign_in.is_for(credential)) {
        return Ok(Some(sign_in.clone()));
    }
    let (folder, on_masked) = (vault_settings.logins.as_deref(), vault_settings.on_masked.clone());
    SignIn::open(credential, login, folder, on_masked).await.map(Some)
}

impl OpenCredential {
    async fn open(
        credential: &Credential,
        vault_settings: &VaultSettings,
        variables: Variables<'_>,
    ) -> Result<Arc<Self>, ReadError> {
        let sought = Sought::new(credential.service.clone(), vault_settings.on_masked.clone());
        let source = Supply::open(&credential.source, credential, variables, &sought).await?;
        let client_secret = match credential.client_secret() {
            Some(source) => Some(Supply::open(source, credential, variables, &sought).await?),
            None => None,
        };
        Ok(Arc::new(Self {
            credential: credential.clone(),
            source,
            client_secret,
            minted: Cached::new(),
            rejected: Mutex::default(),
            sought,
        }))
    }

    fn supplies(&self) -> impl Iterator<Item = &Supply> {
        std::iter::once(&self.source).chain(&self.client_secret)
    }

    async fn current(self: &Arc<Self>, supply: &Supply) -> Result<Arc<Material>, Unavailable> {
        let (open, location) = (self.clone(), supply.location.clone());
        let fetch = async move {
            open.noted(location.read(&open.credential.kind).await.map_err(Unavailable::from))
        };
        supply.read.get(fetch).await
    }

    async fn mint(self: Arc<Self>, minting: Minting) -> Result<Lease<Material>, Unavailable> {
        let source = self.current(&self.source).await?;
        let client_secret = match &self.client_secret {
            Some(supply) => Some(self.current(supply).await?),
            None => None,
        };
        // The mask forgets the oldest secrets first, and these outlast every token.
        for lasting in client_secret.iter().chain([&source]) {
            self.sought.add(&lasting.secrets());
        }
        let rejected = self.rejected.lock().last();
        let inputs = Inputs {
            secret: source.text()?,
            client_secret: client_secret.as_deref().map(Material::text).transpose()?,
            rejected: rejected.as_deref().map(Material::text).transpose()?,
        };
        self.noted(minting.mint(&self.credential, inputs).await)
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

impl Supply {
    async fn open(
        source: &SecretSource,
        credential: &Credential,
        variables: Variables<'_>,
        sought: &Sought,
    ) -> Result<Self, ReadError> {
        let location = Location::find(source, credential, variables)?;
        let lease =
            location.read(&credential.kind).await.map_err(|error| match (error, source) {
                (ReadError::Absent(_), SecretSource::Default { variables }) => ReadError::Absent(
                    Unavailable::new(how_to_provide(&credential.service, variables)),
                ),
                (error, _) => error,
            })?;
        sought.add(&lease.value.secrets());
        let read = Cached::new();
        read.store(Ok(lease), SystemTime::now()).map_err(ReadError::Invalid)?;
        Ok(Self { location, read })
    }
}

fn replaced(text: &[u8], old: &[u8], new: &[u8]) -> Zeroizing<Vec<u8>> {
    let (mut pieces, mut from) = (Vec::new(), 0);
    for at in memchr::memmem::find_iter(text, old) {
        pieces.push(&text[from..at]);
        from = at + old.len();
    }
    pieces.push(&text[from..]);
    Zeroizing::new(pieces.join(new))
}

fn how_to_provide(service: &str, variables: &[String]) -> String {
    match variables.first() {
        Some(name) => {
            format!("export {name} or {name}{FILE_SUFFIX}, or run `standin secret set {service}`")
        }
        None => format!("run `standin secret set {service}`"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::{Draft, Selection};

    #[tokio::test]
    async fn a_text_gets_the_placeholder_for_each_secret_but_a_short_one() {
        let yaml = "credentials:
          - { service: a, env: LONG, inject: [a.example] }
          - { service: b, env: SHORT, inject: [b.example] }";
        let variables =
            |name: &str| Some(if name == "LONG" { "sk-long-enough" } else { "test" }.to_owned());
        let mut spec = Draft::from_text("p.yaml", yaml, &variables).spec(&Selection::default());
        let vault_settings =
            VaultSettings { seed: Seed::random(), on_masked: Arc::new(|_| {}), logins: None };
        let (vault, _) =
            Vault::open(&vault_settings, &mut spec.credentials, &variables, None).await;
        let text = "A=sk-long-enough\r\nB=test C=sk-long-enough";
        let expected = text.replace("sk-long-enough", vault.placeholders().text(0));
        assert_eq!(vault.with_placeholders(text.as_bytes()), expected.as_bytes());
    }
}
