//! What `run` adds to the share folder's variables, since it knows the machine that the command is on.

use std::{
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
};

use super::{Share, launchers, system, trust, variables::proxied_hosts};
use crate::{
    credential::Vault,
    disk,
    policy::Policy,
    sandbox::{
        Confinement, Job,
        variables::{LOGIN_PATH, setting_looks_secret},
    },
    terminal::Printable,
};

const MAX_WGETRC: u64 = 1 << 20;

impl Share {
    pub fn complete(
        &self,
        job: &mut Job,
        confinement: &Confinement,
        policy: &Policy,
        vault: &Vault,
    ) -> io::Result<()> {
        let Job { variables, view, .. } = job;
        let (inherits, has_own_mounts) = match confinement {
            #[cfg(target_os = "linux")]
            Confinement::Namespaces => (true, true),
            Confinement::Container(_) => (false, false),
            Confinement::Seatbelt(_) | Confinement::Unconfined(_) => (true, false),
        };
        for name in variables.join(inherits, &proxied_hosts(policy)) {
            let name = Printable(&name);
            tracing::info!(
                "withheld a part of {name}, as it looks like a secret: --env {name} passes it"
            );
        }
        if !matches!(confinement, Confinement::Unconfined(_)) {
            variables.replace_aws_profile(view, policy, inherits);
        }
        let home =
            variables.inherited.get(OsStr::new("HOME")).map(|home| Path::new(home).join(".wgetrc"));
        let wgetrc = variables.shared.get(OsStr::new("WGETRC")).map(PathBuf::from).or(home);
        if let Some(file) = wgetrc.and_then(|file| file.canonicalize().ok())
            && (inherits || variables.passed.iter().any(|name| name == "WGETRC"))
            && view.hidden_by(&file).is_none()
        {
            self.add_wget_settings(&file, vault)?;
        }
        if has_own_mounts {
            system::add_ca(self, view, &variables.inherited).map_err(|error| {
                io::Error::other(format!("cannot copy the system's certificates: {error}"))
            })?;
            let path = OsStr::new("PATH");
            if let Some(path) = variables.given.get_mut(path).or(variables.inherited.get_mut(path))
            {
                *path = launchers::put_on(path, self)?;
                let for_login = view.private_home().map(|_| (LOGIN_PATH.into(), path.clone()));
                variables.given.extend(for_login);
            }
        }
        Ok(())
    }

    /// Puts the person's settings before ours, apart from logins and other proxies.
    fn add_wget_settings(&self, file: &Path, vault: &Vault) -> io::Result<()> {
        let theirs = disk::read_text(file, MAX_WGETRC).unwrap_or_default();
        let kept = theirs.lines().filter(|line| {
            let (key, value) = line.split_once('=').unwrap_or((line, ""));
            !key.to_ascii_lowercase().contains("proxy")
                && !setting_looks_secret(key.trim(), value.trim())
                && !vault.has_secret_in(line.as_bytes())
        });
        let ours = self.wget_settings()?;
        self.write(trust::WGETRC, Vec::from_iter(kept.chain([&*ours])).join("\n").as_bytes())
    }
}
