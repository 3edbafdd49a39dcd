//! TLS between a client and the gateway itself, around all that the client sends.

use std::sync::Arc;

use rustls::{
    Error, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::{CaError, HTTP1, provider};

/// `certificates` has the listener's own first, and then the CAs above it.
pub fn config(certificates: &str, key: &str) -> Result<Arc<ServerConfig>, String> {
    let chain: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(certificates.as_bytes()).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| CaError::NoCertificate.to_string())?;
    let key =
        PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| CaError::NoKey.to_string())?;
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("the default provider has the default versions")
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .map_err(|error| match error {
            Error::InconsistentKeys(_) => CaError::WrongKey.to_string(),
            error => error.to_string(),
        })?;
    config.alpn_protocols = vec![HTTP1.into()];
    // The next connection is likely to reach another replica, which could not resume this one.
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}
