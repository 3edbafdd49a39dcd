//! The tenants' share folders, at `SHARE/NAME`. They have no file in common, not even by a link,
//! since a sandbox that could write its own would then write another's.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use url::Url;

use crate::{
    app::{Failure, listen::Address, options::GatewayOptions, prepare},
    sandbox::share::Share,
    state::Lock,
    tenant::Generation,
    tls::{Ca, Roots},
};

pub struct Shares {
    folder: PathBuf,
    /// Where each sandbox sees its own tenant's folder.
    seen_as: Option<PathBuf>,
    proxy_url: Url,
    roots: Roots,
    _lock: Lock,
}

impl Shares {
    pub fn open(
        args: &GatewayOptions,
        addresses: &[Address],
        roots: Roots,
    ) -> Result<Option<Self>, Failure> {
        let made = || {
            let wanted = args.serve.share_folder()?;
            (fs::create_dir_all(&wanted).and_then(|()| wanted.canonicalize()))
                .map_err(|error| Failure::new(format!("cannot use {}: {error}", wanted.display())))
        };
        let folder = match (!args.no_share).then(made) {
            None => return Ok(None),
            Some(Err(Failure { message, .. })) if args.serve.share.is_none() => {
                tracing::info!("no share folders are written: {message}");
                return Ok(None);
            }
            Some(made) => made?,
        };
        let mut proxy_url =
            args.serve.proxy_url.clone().map_or_else(|| prepare::local_url(addresses), Ok)?;
        if args.door.is_tls() && args.serve.proxy_url.is_none() {
            let _ = proxy_url.set_scheme("https");
        }
        let (seen_as, _lock) = (args.serve.share_as.clone(), Lock::take(&folder)?);
        Ok(Some(Self { folder, seen_as, proxy_url, roots, _lock }))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn write(&self, name: &str, ca: &Ca, generation: &Generation) -> io::Result<()> {
        let folder = self.folder.join(name);
        fs::create_dir_all(&folder)?;
        let seen_as = self.seen_as.clone().unwrap_or_else(|| folder.clone());
        let share = Share { folder, seen_as, proxy_url: self.proxy_url.clone() };
        share.write_trust(ca, &self.roots)?;
        share.write_variables(&generation.policy, generation.vault.placeholders()).map(drop)
    }

    /// Only standin's own files go, in case the folder was there before and holds others.
    pub fn remove(&self, name: &str) {
        let folder = self.folder.join(name);
        for file in ["env", "env.sh", "ca.pem", "bundle.pem", "truststore.jks", "wgetrc"] {
            let _ = fs::remove_file(folder.join(file));
        }
        let _ = fs::remove_dir(folder);
    }
}
