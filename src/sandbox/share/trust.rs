//! Certificates as clients read them.

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use rustls::pki_types::CertificateDer;

pub const CA: &str = "ca.pem";
pub const BUNDLE: &str = "bundle.pem";
pub const JAVA_STORE: &str = "truststore.jks";
pub const WGETRC: &str = "wgetrc";

pub fn pem(certificates: &[CertificateDer<'_>]) -> String {
    let blocks: Vec<_> =
        certificates.iter().map(|der| pem::Pem::new("CERTIFICATE", der.to_vec())).collect();
    pem::encode_many_config(&blocks, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

/// A JKS file of trusted certificates: the one kind of store that Java reads with no password.
pub fn java_store(certificates: &[CertificateDer<'_>]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();

    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (position, der) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&format!("root-{position}")));
        store.extend(0u64.to_be_bytes()); // The date of creation.
        store.extend(text("X.509"));
        store.extend((der.len() as u32).to_be_bytes());
        store.extend(der.iter());
    }
    // The checksum is keyed with Java's customary password, and with a phrase that the format fixes.
    let mut checksum = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    "changeit".encode_utf16().for_each(|unit| checksum.update(&unit.to_be_bytes()));
    checksum.update(b"Mighty Aphrodite");
    checksum.update(&store);
    store.extend(checksum.finish().as_ref());
    store
}
