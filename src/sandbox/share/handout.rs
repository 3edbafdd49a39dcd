//! What a gateway hands to `join`, from which that writes a share folder of its own. It holds no secret.

use std::io;

use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, Serialize};

use super::{Share, Variables, trust, variables::OfPolicy};
use crate::{
    credential::Placeholders,
    environment::is_variable_name,
    policy::Policy,
    tls::{Ca, Roots},
};

#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct Handout {
    pub tenant: String,
    /// In PEM.
    ca: String,
    /// Stands for `ca`.
    pub fingerprint: String,
    /// Those of `--upstream-ca`, in PEM, for the hosts that are tunnelled.
    roots: String,
    #[serde(flatten)]
    of_policy: OfPolicy,
}

impl Handout {
    pub fn new(
        tenant: &str,
        policy: &Policy,
        placeholders: &Placeholders,
        ca: &Ca,
        roots: &[CertificateDer<'_>],
    ) -> Self {
        Self {
            tenant: tenant.to_owned(),
            ca: trust::pem(ca.certificates()),
            fingerprint: ca.fingerprint(),
            roots: trust::pem(roots),
            of_policy: OfPolicy::new(policy, placeholders),
        }
    }

    /// Takes only what can stand in an env file and a shell script.
    pub fn parse(json: &[u8]) -> io::Result<Self> {
        let handout: Self = serde_json::from_slice(json)?;
        let OfPolicy { variables, direct, .. } = &handout.of_policy;
        let is_sound = variables.keys().all(|name| is_variable_name(name))
            && variables.values().chain(direct).all(|text| !text.contains(['\n', '\r', '\0']))
            && !certificates(&handout.ca).is_empty();
        is_sound
            .then_some(handout)
            .ok_or_else(|| io::Error::other("it has no CA, or a bad variable"))
    }

    /// The hosts that must not go direct.
    pub fn proxied(&self) -> &[String] {
        &self.of_policy.proxied
    }

    /// `env.sh` comes last, so whoever finds it finds the rest.
    pub fn write(&self, share: &Share) -> io::Result<Variables> {
        let roots = [Roots::of_system().certificates(), &certificates(&self.roots)].concat();
        share.write_certificates(&certificates(&self.ca), &roots)?;
        share.write_variables_of(&self.of_policy)
    }
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
}
