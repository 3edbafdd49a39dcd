//! The share folder: all that a sandbox needs to use the proxy, and nothing secret.

mod aws;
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

use url::Url;

pub use self::variables::Variables;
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
        // Most variables replace a client's roots, and tunnelled hosts must still verify.
        let theirs = trust::of_person(&environment::var);
        let mut all = [roots.certificates(), &theirs, ca.certificates()].concat();
        let mut seen = HashSet::new();
        all.retain(|certificate| seen.insert(certificate.to_vec()));
        self.write(trust::CA, trust::pem(ca.certificates()).as_bytes())?;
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
        let variables = variables::for_sandbox(self, policy, placeholders)?;
        let plain: String =
            variables.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        let proxied = variables::proxied_hosts(policy);
        let script = script::write(&variables, &self.seen(trust::BUNDLE)?, &proxied)?;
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
