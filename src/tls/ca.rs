//! The certificate authority. rcgen's defaults fail strict verifiers, so each field is set here.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SanType, SerialNumber,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use zeroize::Zeroizing;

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
    #[error(transparent)]
    Crypto(#[from] rcgen::Error),
}

pub struct Ca {
    issuer: Issuer<'static, KeyPair>,
    /// The CA's certificate, then those above it.
    chain: Vec<CertificateDer<'static>>,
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
        Ok(Self { issuer: Issuer::from_ca_cert_der(own, key)?, chain, expires })
    }

    /// What the sandbox must trust.
    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.chain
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
        let leaf = params.signed_by(key, &self.issuer)?.into();
        Ok([&[leaf], &self.chain[..self.chain.len() - 1]].concat())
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
