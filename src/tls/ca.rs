//! The certificate authority. rcgen's defaults fail strict verifiers, so each field is set here.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_lc_rs::digest::{Context, SHA256};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SanType, SerialNumber,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use zeroize::Zeroizing;

use super::Roots;
use crate::policy::Host;

const DAY: Duration = Duration::from_secs(86_400);
/// A guest's clock can lag by days after its host has slept.
const BACKDATE: Duration = DAY.saturating_mul(7);
const CA_LIFETIME: Duration = DAY.saturating_mul(3650);
/// With the backdating, under the 45 days that the strictest clients allow.
const LEAF_LIFETIME: Duration = DAY.saturating_mul(30);
/// RFC 5280's limit on a common name.
const MAX_COMMON_NAME: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum CaError {
    #[error("no certificate in PEM was found")]
    NoCertificate,
    #[error("no unencrypted private key in PEM was found")]
    NoKey,
    #[error(
        "the certificate is not a CA's: it needs basicConstraints CA:TRUE and keyUsage keyCertSign"
    )]
    NotCa,
    #[error("the key does not belong to the certificate")]
    WrongKey,
    #[error("the certificate has expired")]
    Expired,
    #[error("the CAs to trust as well must be certificates in PEM, or an empty file")]
    BadOthers,
    #[error(transparent)]
    Crypto(#[from] rcgen::Error),
}

#[derive(Clone)]
pub struct Ca {
    issuer: Arc<Issuer<'static, KeyPair>>,
    /// The CA's certificate, then those above it, then any other CAs that are to be trusted.
    trusted: Vec<CertificateDer<'static>>,
    /// How many of those, at the start, go with each leaf: its chain, but for the root.
    sent: usize,
    expires: SystemTime,
}

impl Ca {
    /// A new CA's certificate and key, as one PEM text.
    pub fn generate(now: SystemTime) -> Result<Zeroizing<String>, CaError> {
        let (key, serial) = (new_key()?, random_serial());
        // Some trust stores mix up roots that share a subject.
        let name = format!("standin CA {}", hex::encode(&serial.as_ref()[1..5]));
        let mut params = params(&name, serial, now, now + CA_LIFETIME);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key_pem = Zeroizing::new(key.serialize_pem());
        Ok(Zeroizing::new([params.self_signed(&key)?.pem().as_str(), &key_pem].concat()))
    }

    pub fn from_pem(certificates: &str, key: &str, now: SystemTime) -> Result<Self, CaError> {
        let chain: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(certificates.as_bytes()).collect();
        let chain = chain.map_err(|_| CaError::NoCertificate)?;
        let own = chain.first().ok_or(CaError::NoCertificate)?;
        let key = Zeroizing::new(
            PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| CaError::NoKey)?,
        );
        let key = KeyPair::try_from(&*key)?;
        let (_, parsed) =
            x509_parser::parse_x509_certificate(own).map_err(|_| CaError::NoCertificate)?;
        let may_sign = parsed
            .key_usage()
            .is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()));
        if !(parsed.is_ca() && may_sign) {
            return Err(CaError::NotCa);
        }
        if *parsed.public_key().subject_public_key.data != *key.der_bytes() {
            return Err(CaError::WrongKey);
        }
        let expires = parsed.validity().not_after.to_datetime().into();
        if expires <= now {
            return Err(CaError::Expired);
        }
        let issuer = Arc::new(Issuer::from_ca_cert_der(own, key)?);
        Ok(Self { issuer, sent: chain.len() - 1, trusted: chain, expires })
    }

    /// The same CA, which sandboxes are to trust together with those in `others`, if any.
    pub fn trusted_with(&self, others: &str) -> Result<Self, CaError> {
        let mut ca = self.clone();
        if !others.trim().is_empty() {
            let others = Roots::of_pem(others).map_err(|_| CaError::BadOthers)?;
            ca.trusted.extend(
                others.certificates().iter().filter(|it| !self.trusted.contains(it)).cloned(),
            );
        }
        Ok(ca)
    }

    /// Changes when what is to be trusted does, and not when another of those signs.
    pub fn fingerprint(&self) -> String {
        let (mut sorted, mut hash) =
            (Vec::from_iter(self.trusted.iter().map(|der| &der[..])), Context::new(&SHA256));
        sorted.sort_unstable();
        sorted.iter().for_each(|der| hash.update(der));
        hex::encode(&hash.finish().as_ref()[..16])
    }

    /// What the sandbox must trust.
    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.trusted
    }

    /// A chain for `host`: a new leaf, then any CA that is not the root.
    pub(super) fn issue(
        &self,
        host: &Host,
        key: &KeyPair,
        now: SystemTime,
    ) -> Result<Vec<CertificateDer<'static>>, CaError> {
        // Clients test a common name that looks like a host against a CA's name constraints.
        let is_plain = host.ip().is_none() && host.as_str().len() <= MAX_COMMON_NAME;
        let name = if is_plain { host.as_str() } else { "standin leaf" };
        let mut params = params(name, random_serial(), now, self.expires.min(now + LEAF_LIFETIME));
        params.subject_alt_names = vec![match host.ip() {
            Some(ip) => SanType::IpAddress(ip),
            None => SanType::DnsName(host.as_str().try_into()?),
        }];
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let leaf = params.signed_by(key, &*self.issuer)?.into();
        Ok([&[leaf], &self.trusted[..self.sent]].concat())
    }
}

/// Every handshake signs, and rcgen's default of P-384 takes several times as long.
pub(super) fn new_key() -> Result<KeyPair, CaError> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn params(
    name: &str,
    serial: SerialNumber,
    now: SystemTime,
    expires: SystemTime,
) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(serial);
    params.not_before = (now - BACKDATE).into();
    params.not_after = expires.into();
    params
}

/// Positive, and of full length.
fn random_serial() -> SerialNumber {
    let mut bytes = [0x40; 16];
    aws_lc_rs::rand::fill(&mut bytes[1..]).expect("the system has a source of randomness");
    SerialNumber::from_slice(&bytes)
}
