//! A bounded cache of leaves. Refused hosts get one too, to be told why.

use std::{
    num::NonZeroUsize,
    sync::Arc,
    time::{Duration, SystemTime},
};

use lru::LruCache;
use parking_lot::Mutex;
use rcgen::KeyPair;
use rustls::{
    ServerConfig,
    pki_types::PrivatePkcs8KeyDer,
    server::NoServerSessionStorage,
    sign::{CertifiedKey, SigningKey, SingleCertAndKey},
};
use tokio::sync::watch;

use super::{Ca, CaError, H2, HTTP1, ca::new_key, provider};
use crate::policy::Host;

const CAPACITY: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// By the wall clock, which is what clients judge a leaf by.
const REISSUE_AFTER: Duration = Duration::from_secs(86_400);

pub struct Leaves {
    issuer: Arc<Issuer>,
    cache: Mutex<LruCache<Host, Leaf>>,
}

struct Issuer {
    ca: watch::Sender<Arc<Ca>>,
    /// One key serves every leaf, and never leaves this process.
    key: KeyPair,
    signer: Arc<dyn SigningKey>,
}

struct Leaf {
    config: Arc<ServerConfig>,
    issued: SystemTime,
    by: Arc<Ca>,
}

impl Leaves {
    pub fn new(ca: Ca) -> Result<Self, CaError> {
        let key = new_key()?;
        let der = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let signer = provider().key_provider.load_private_key(der).map_err(|_| CaError::NoKey)?;
        Ok(Self::of(Arc::new(Issuer { ca: watch::Sender::new(Arc::new(ca)), key, signer })))
    }

    /// The same CA with another cache, since a shared one would show who has visited what.
    pub fn apart(&self) -> Self {
        Self::of(self.issuer.clone())
    }

    /// The CA that signs now, and each that replaces it.
    pub fn ca(&self) -> watch::Receiver<Arc<Ca>> {
        self.issuer.ca.subscribe()
    }

    /// From the next handshake on, here and in every cache that was set [`apart`](Self::apart).
    pub fn replace_ca(&self, ca: Ca) {
        self.issuer.ca.send_replace(Arc::new(ca));
    }

    fn of(issuer: Arc<Issuer>) -> Self {
        Self { issuer, cache: Mutex::new(LruCache::sparse(CAPACITY)) }
    }

    pub fn config(&self, host: &Host, now: SystemTime) -> Result<Arc<ServerConfig>, CaError> {
        let Issuer { ca, key, signer } = &*self.issuer;
        let ca = ca.borrow().clone();
        if let Some(leaf) = self.cache.lock().get(host)
            && now.duration_since(leaf.issued).is_ok_and(|age| age < REISSUE_AFTER)
            && Arc::ptr_eq(&leaf.by, &ca)
        {
            return Ok(leaf.config.clone());
        }
        let leaf = CertifiedKey::new(ca.issue(host, key, now)?, signer.clone());
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("the default provider has the default versions")
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(leaf)));
        config.alpn_protocols = [H2, HTTP1, b"http/1.0"].map(Vec::from).into();
        // Resumption saves little over loopback, and tickets would cost every connection.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        let config = Arc::new(config);
        self.cache.lock().put(host.clone(), Leaf { config: config.clone(), issued: now, by: ca });
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use rustls::{
        RootCertStore,
        client::{WebPkiServerVerifier, danger::ServerCertVerifier},
        pki_types::UnixTime,
    };

    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    fn leaves(now: SystemTime) -> Leaves {
        let pem = Ca::generate(now).unwrap();
        Leaves::new(Ca::from_pem(&pem, &pem, now).unwrap()).unwrap()
    }

    fn host(name: &str) -> Host {
        Host::parse(name).unwrap()
    }

    #[test]
    fn a_leaf_is_reissued_when_the_wall_clock_jumps() {
        let now = SystemTime::now();
        let leaves = leaves(now);
        let at = |time| leaves.config(&host("a.example"), time).unwrap();
        let first = at(now);
        assert!(Arc::ptr_eq(&first, &at(now + DAY / 2)));
        let later = at(now + 40 * DAY);
        assert!(!Arc::ptr_eq(&first, &later));
        assert!(!Arc::ptr_eq(&later, &at(now)));
    }

    #[test]
    fn the_cache_is_bounded() {
        let now = SystemTime::now();
        let leaves = leaves(now);
        for n in 0..CAPACITY.get() + 10 {
            leaves.config(&host(&format!("h{n}.example")), now).unwrap();
        }
        assert_eq!(leaves.cache.lock().len(), CAPACITY.get());
    }

    #[test]
    fn a_leaf_is_short_lived_and_verifies_on_a_lagging_clock() {
        let now = SystemTime::now();
        let leaves = leaves(now);
        let mut roots = RootCertStore::empty();
        roots.add(leaves.ca().borrow().certificates()[0].clone()).unwrap();
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build().unwrap();
        let lagging = UnixTime::since_unix_epoch(
            (now - 2 * DAY).duration_since(SystemTime::UNIX_EPOCH).unwrap(),
        );
        let mut serials = Vec::new();
        for host in ["a.example", "192.0.2.7", "[2001:db8::1]"].map(host) {
            let chain = leaves.ca().borrow().issue(&host, &leaves.issuer.key, now).unwrap();
            let name = host.as_str().try_into().unwrap();
            verifier.verify_server_cert(&chain[0], &[], &name, &[], lagging).unwrap();
            let (_, leaf) = x509_parser::parse_x509_certificate(&chain[0]).unwrap();
            let span =
                leaf.validity().not_after.to_datetime() - leaf.validity().not_before.to_datetime();
            assert_eq!(span.whole_days(), 37);
            assert!(!serials.contains(&leaf.raw_serial().to_vec()) && leaf.raw_serial()[0] < 0x80);
            serials.push(leaf.raw_serial().to_vec());
        }
    }

    #[test]
    fn the_ca_and_its_leaves_have_p256_keys() {
        let now = SystemTime::now();
        let leaves = leaves(now);
        let chain =
            leaves.ca().borrow().issue(&host("a.example"), &leaves.issuer.key, now).unwrap();
        let ca = leaves.ca().borrow().clone();
        for der in [&chain[0], &ca.certificates()[0]] {
            let (_, parsed) = x509_parser::parse_x509_certificate(der).unwrap();
            assert_eq!(parsed.public_key().parsed().unwrap().key_size(), 256);
        }
    }

    #[test]
    fn a_leaf_never_outlives_its_ca() {
        let now = SystemTime::now();
        let leaves = leaves(now - 3648 * DAY);
        let chain =
            leaves.ca().borrow().issue(&host("a.example"), &leaves.issuer.key, now).unwrap();
        let ca = leaves.ca().borrow().clone();
        let expiry = |der| x509_parser::parse_x509_certificate(der).unwrap().1.validity().not_after;
        assert_eq!(expiry(&chain[0]), expiry(&ca.certificates()[0]));
    }
}
