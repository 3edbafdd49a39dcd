//! The roots against which every upstream is verified. There is no way to skip that.

use std::{io, path::PathBuf, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

use super::{provider, verifier::Verifier};
use crate::disk;

pub const MAX_BUNDLE: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
#[error("--upstream-ca {}: {cause}", path.display())]
pub struct RootsError {
    path: PathBuf,
    cause: io::Error,
}

#[derive(Default)]
pub struct Roots {
    all: Vec<CertificateDer<'static>>,
    /// How many of those, at the start, are the system's.
    system: usize,
}

impl Roots {
    /// The system's roots, and those in `extra`.
    pub fn load(extra: &[PathBuf]) -> Result<Self, RootsError> {
        let Self { mut all, system } = Self::of_system();
        for path in extra {
            let named = disk::read_text(path, MAX_BUNDLE).and_then(|text| Self::of_pem(&text));
            all.extend(named.map_err(|cause| RootsError { path: path.clone(), cause })?.all);
        }
        if all.is_empty() {
            tracing::warn!(
                "no root certificates were found, so no HTTPS host can be verified: install ca-certificates, or pass --upstream-ca"
            );
        }
        Ok(Self { all, system })
    }

    pub fn of_system() -> Self {
        let all = rustls_native_certs::load_native_certs().certs;
        Self { system: all.len(), all }
    }

    /// These alone.
    pub fn of_pem(text: &str) -> io::Result<Self> {
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
        let usable = |found: &Vec<CertificateDer>| {
            !found.is_empty()
                && found.iter().all(|der| RootCertStore::empty().add(der.clone()).is_ok())
        };
        let all = found.ok().filter(usable);
        Ok(Self {
            all: all.ok_or_else(|| io::Error::other("it must hold certificates in PEM"))?,
            system: 0,
        })
    }

    /// Those that the person named.
    pub fn named(&self) -> &[CertificateDer<'static>] {
        &self.all[self.system..]
    }

    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.all
    }

    /// It offers no protocol; the dialer picks those for each connection.
    pub fn client_config(&self) -> Arc<ClientConfig> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(self.all.iter().map(|der| CertificateDer::from(&**der)));
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("the default provider has the default versions");
        let config = match self.named() {
            [] => config.with_root_certificates(store),
            named => config
                .dangerous()
                .with_custom_certificate_verifier(Verifier::new(store, named.to_vec())),
        };
        Arc::new(config.with_no_client_auth())
    }
}
