//! Certificates that are renewed on disk: the listener's, and the CA's.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use rustls::ServerConfig;
use tokio::sync::watch;
use zeroize::Zeroizing;

use crate::{
    disk,
    tls::{self, Ca, Leaves},
};

pub const LOOK_EVERY: Duration = Duration::from_secs(1);
const MAX_PEM: u64 = 1 << 20;

type Text = Zeroizing<String>;

pub fn listener(
    certificate: &Path,
    key: &Path,
) -> Result<watch::Receiver<Arc<ServerConfig>>, String> {
    let what = format!("--tls-cert {} and --tls-key {}", certificate.display(), key.display());
    let mut files = Followed::new(what, [Some(certificate), Some(key)]);
    let make = |[certificate, key]: &[Text; 2]| tls::listener::config(certificate, key);
    let (current, config) = watch::channel(files.load(make)?);
    files.follow(make, move |renewed| drop(current.send_replace(renewed)));
    Ok(config)
}

/// `own` names the files of the CA that `leaves` has, unless that is the state folder's.
pub fn ca(leaves: &Leaves, own: Option<(&Path, &Path)>, also: Option<&Path>) -> Result<(), String> {
    let (certificate, key) = own.unzip();
    let named = [("--ca-cert", certificate), ("--ca-key", key), ("--ca-also", also)];
    let flags = named
        .iter()
        .filter_map(|(flag, path)| Some(format!("{flag} {}", path.as_ref()?.display())));
    let mut files = Followed::new(Vec::from_iter(flags).join(", "), named.map(|(_, path)| path));
    let fixed = own.is_none().then(|| leaves.ca().borrow().clone());
    let make = move |[certificate, key, also]: &[Text; 3]| {
        let ca = match &fixed {
            Some(fixed) => fixed.trusted_with(also),
            None => Ca::from_pem(certificate, key, SystemTime::now())
                .and_then(|ca| ca.trusted_with(also)),
        };
        ca.map_err(|error| error.to_string())
    };
    leaves.replace_ca(files.load(&make)?);
    let leaves = leaves.apart();
    files.follow(make, move |ca| {
        if !leaves.ca().borrow().certificates().contains(&ca.certificates()[0]) {
            tracing::warn!(
                "warning: programs that are running do not trust the new CA: to spare them, hand a CA out with --ca-also before it signs"
            );
        }
        leaves.replace_ca(ca);
    });
    Ok(())
}

/// Files that are of use only together. One with no path reads as empty.
struct Followed<const N: usize> {
    what: String,
    paths: [Option<PathBuf>; N],
    last: Option<Result<[Text; N], String>>,
}

impl<const N: usize> Followed<N> {
    fn new(what: String, paths: [Option<&Path>; N]) -> Self {
        Self { what, paths: paths.map(|path| path.map(Path::to_owned)), last: None }
    }

    fn read(&self) -> Result<[Text; N], String> {
        let mut texts = std::array::from_fn(|_| Text::default());
        for (text, path) in texts.iter_mut().zip(&self.paths) {
            let Some(path) = path else { continue };
            let read = disk::read_text(path, MAX_PEM);
            *text =
                read.map_err(|error| format!("cannot read {}: {error}", path.display()))?.into();
        }
        Ok(texts)
    }

    fn load<T>(&mut self, make: impl Fn(&[Text; N]) -> Result<T, String>) -> Result<T, String> {
        let read = self.read();
        let texts = self.last.insert(read).as_ref().map_err(String::clone)?;
        make(texts).map_err(|why| format!("{}: {why}", self.what))
    }

    /// While the files cannot be used, as when one is written before the other, the last stand.
    fn follow<T>(
        mut self,
        make: impl Fn(&[Text; N]) -> Result<T, String> + Send + 'static,
        take: impl Fn(T) + Send + 'static,
    ) {
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(LOOK_EVERY).await;
                if self.last.as_ref() == Some(&self.read()) {
                    continue;
                }
                match self.load(&make).map(&take) {
                    Ok(()) => tracing::info!("took the changed {}", self.what),
                    Err(why) => tracing::error!("{why}. What was read before stays in use"),
                }
            }
        });
    }
}
