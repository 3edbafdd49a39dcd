//! The share folder: all that a sandbox needs to use the proxy, and nothing secret.

mod aws;
mod handout;
mod job;
mod launchers;
mod nss;
mod script;
mod system;
mod trust;
mod variables;

use std::{
    collections::HashSet,
    io,
    path::{Path, PathBuf},
};

use rustls::pki_types::CertificateDer;
use url::Url;

use self::variables::OfPolicy;
pub use self::{handout::Handout, variables::Variables};
use crate::{
    credential::Placeholders,
    disk, environment,
    policy::Policy,
    tls::{Ca, Roots},
};

#[derive(Debug, Clone)]
pub struct Share {
    pub folder: PathBuf,
    /// The folder's path inside the sandbox.
    pub seen_as: PathBuf,
    /// The proxy's address inside the sandbox.
    pub proxy_url: Url,
}

impl Share {
    /// Writes the certificates, in each form that some client needs.
    pub fn write_trust(&self, ca: &Ca, roots: &Roots) -> io::Result<()> {
        self.write_certificates(ca.certificates(), roots.certificates())
    }

    fn write_certificates(
        &self,
        ca: &[CertificateDer<'static>],
        roots: &[CertificateDer<'static>],
    ) -> io::Result<()> {
        // Most variables replace a client's roots, and tunnelled hosts must still verify.
        let theirs = trust::of_person(&environment::var);
        let mut all = [roots, &theirs, ca].concat();
        let mut seen = HashSet::new();
        all.retain(|certificate| seen.insert(certificate.to_vec()));
        self.write(trust::CA, trust::pem(ca).as_bytes())?;
        self.write(trust::BUNDLE, trust::pem(&all).as_bytes())?;
        self.write(trust::JAVA_STORE, &trust::java_store(&all))?;
        self.write(trust::WGETRC, self.wget_settings()?.as_bytes())
    }

    fn wget_settings(&self) -> io::Result<String> {
        Ok(format!("ca_certificate={}\n", self.seen(trust::BUNDLE)?))
    }

    /// Writes the sandbox's variables, for `--env-file` and for a shell, and gives them.
    pub fn write_variables(
        &self,
        policy: &Policy,
        placeholders: &Placeholders,
    ) -> io::Result<Variables> {
        self.write_variables_of(&OfPolicy::new(policy, placeholders))
    }

    fn write_variables_of(&self, of_policy: &OfPolicy) -> io::Result<Variables> {
        let variables = variables::for_sandbox(self, of_policy)?;
        let plain: String =
            variables.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        let script = script::write(&variables, &self.seen(trust::BUNDLE)?, &of_policy.proxied)?;
        self.write("env", plain.as_bytes())?;
        self.write("env.sh", script.as_bytes())?;
        Ok(variables)
    }

    fn write(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        let path = self.folder.join(name);
        disk::write_atomically(&path, contents, disk::PUBLIC)
            .map_err(|error| io::Error::other(format!("cannot write {}: {error}", path.display())))
    }

    fn seen(&self, name: impl AsRef<Path>) -> io::Result<String> {
        let path = self.seen_as.join(name).into_os_string().into_string().ok();
        path.filter(|path| !path.contains(|c: char| c.is_control() || c == '"')).ok_or_else(|| {
            io::Error::other("the share folder's path cannot stand in an env file: pick a plainer --share or --share-as")
        })
    }
}
