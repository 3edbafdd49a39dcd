//! Checks a host's signature, for the kinds of host key that OpenSSH makes.

use aws_lc_rs::signature::{self, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey};

use super::wire::Reader;

pub fn signature(key: &[u8], message: &[u8], signature: &[u8]) -> Option<()> {
    let [algorithm, signed] = Reader(signature).strings()?;
    let mut key = Reader(key);
    let kind = key.string()?;
    let rsa = |parameters: &RsaParameters, mut key: Reader<'_>| {
        let (e, n) = (key.magnitude()?, key.magnitude()?);
        RsaPublicKeyComponents { n, e }.verify(parameters, message, signed).ok()
    };
    let (curve, width) = match (kind, algorithm) {
        // RFC 8332. SHA-1 is left out, as OpenSSH leaves it out.
        (b"ssh-rsa", b"rsa-sha2-256") => return rsa(&signature::RSA_PKCS1_2048_8192_SHA256, key),
        (b"ssh-rsa", b"rsa-sha2-512") => return rsa(&signature::RSA_PKCS1_2048_8192_SHA512, key),
        _ if kind != algorithm => return None,
        (b"ssh-ed25519", _) => {
            let key = UnparsedPublicKey::new(&signature::ED25519, key.string()?);
            return key.verify(message, signed).ok();
        }
        (b"ecdsa-sha2-nistp256", _) => (&signature::ECDSA_P256_SHA256_FIXED, 32),
        (b"ecdsa-sha2-nistp384", _) => (&signature::ECDSA_P384_SHA384_FIXED, 48),
        (b"ecdsa-sha2-nistp521", _) => (&signature::ECDSA_P521_SHA512_FIXED, 66),
        _ => return None,
    };
    // RFC 5656 3.1.
    let ([_name, point], mut signed) = (key.strings()?, Reader(signed));
    let mut fixed = Vec::new();
    for half in [signed.magnitude()?, signed.magnitude()?] {
        fixed.extend(std::iter::repeat_n(0, usize::checked_sub(width, half.len())?));
        fixed.extend(half);
    }
    UnparsedPublicKey::new(curve, point).verify(message, &fixed).ok()
}
