//! Certificates as clients read them.

use std::{collections::BTreeSet, io};

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::{disk, environment::Variables, sandbox::variables::TRUST_VARIABLES};

pub const CA: &str = "ca.pem";
pub const BUNDLE: &str = "bundle.pem";
pub const JAVA_STORE: &str = "truststore.jks";
pub const WGETRC: &str = "wgetrc";
const MAX_BUNDLE: u64 = 4 << 20;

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

/// The name under which OpenSSL looks for a certificate in a folder: a hash of its subject, in
/// lower case and with single spaces.
pub fn subject_hash(certificate: &CertificateDer<'_>) -> io::Result<String> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).map_err(io::Error::other)?;
    let mut hash = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    for part in parsed.subject().iter() {
        let attributes = part.iter().map(|attribute| {
            let text = String::from_utf8_lossy(attribute.as_slice()).to_ascii_lowercase();
            let text = text.split_ascii_whitespace().collect::<Vec<_>>().join(" ");
            der(
                0x30,
                &[der(6, attribute.attr_type().as_bytes()), der(12, text.as_bytes())].concat(),
            )
        });
        hash.update(&der(0x31, &attributes.collect::<Vec<_>>().concat()));
    }
    Ok(hex::encode(Vec::from_iter(hash.finish().as_ref()[..4].iter().rev().copied())))
}

pub fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    let mut length =
        Vec::from_iter(content.len().to_be_bytes().into_iter().skip_while(|b| *b == 0));
    if !(1..128).contains(&content.len()) {
        length.insert(0, if content.is_empty() { 0 } else { 0x80 | length.len() as u8 });
    }
    [&[tag], &length[..], content].concat()
}

/// The certificates in the files that the person's own variables name, such as a company's CA.
/// Nothing else in such a file is taken, since it can hold a key too.
pub fn of_person(variables: Variables<'_>) -> Vec<CertificateDer<'static>> {
    let files = BTreeSet::from_iter(TRUST_VARIABLES.into_iter().filter_map(variables));
    let texts = files.iter().filter_map(|file| disk::read_text(file.as_ref(), MAX_BUNDLE).ok());
    texts
        .flat_map(|text| Vec::from_iter(CertificateDer::pem_slice_iter(text.as_bytes()).flatten()))
        .collect()
}
