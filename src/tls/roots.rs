//! The roots against which every upstream is verified. There is no way to skip that.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

use super::{provider, verifier::Verifier};
use crate::disk;

const MAX_BUNDLE: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
#[error("--upstream-ca {}: {cause}", path.display())]
pub struct RootsError {
    path: PathBuf,
    cause: String,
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
        let mut all = rustls_native_certs::load_native_certs().certs;
        let system = all.len();
        for path in extra {
            all.extend(read(path).map_err(|cause| RootsError { path: path.clone(), cause })?);
        }
        if all.is_empty() {
            tracing::warn!(
                "no root certificates were found, so no HTTPS host can be verified: install ca-certificates, or pass --upstream-ca"
            );
        }
        Ok(Self { all, system })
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
        let config = match &self.all[self.system..] {
            [] => config.with_root_certificates(store),
            named => config
                .dangerous()
                .with_custom_certificate_verifier(Verifier::new(store, named.to_vec())),
        };
        Arc::new(config.with_no_client_auth())
    }
}

fn read(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let text = disk::read_text(path, MAX_BUNDLE).map_err(|error| error.to_string())?;
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let usable = |found: &Vec<CertificateDer>| {
        !found.is_empty() && found.iter().all(|der| RootCertStore::empty().add(der.clone()).is_ok())
    };
    found.ok().filter(usable).ok_or_else(|| "it must hold certificates in PEM".to_owned())
}
