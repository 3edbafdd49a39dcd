//! Keeps the newest refresh token, since a provider that rotates them voids the one before.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use aws_lc_rs::digest;
use secrecy::{ExposeSecret, SecretString};
use zeroize::Zeroizing;

use crate::{
    credential::{MAX_SECRET, Unavailable},
    disk,
};

/// Holds a lock, so that two proxies on one state folder never spend the same token.
pub struct Stored {
    path: PathBuf,
    token: Option<SecretString>,
    _lock: File,
}

impl Stored {
    /// The file is named after the token that the source gives, so a new one there starts afresh.
    pub async fn lock(
        folder: &Path,
        service: &str,
        source: &SecretString,
    ) -> Result<Self, Unavailable> {
        let digest = digest::digest(&digest::SHA256, source.expose_secret().as_bytes());
        let path = folder.join(format!("{service}-{}", hex::encode(&digest.as_ref()[..8])));
        let folder = folder.to_owned();
        blocking(move || {
            disk::private_folder(&folder)?;
            let lock = File::create(path.with_added_extension("lock"))?;
            lock.lock()?;
            // A token must not be spent unless the next one can be kept.
            let probe = path.with_added_extension("probe");
            disk::write_atomically(&probe, b"\n", disk::PRIVATE)
                .and_then(|()| std::fs::remove_file(probe))?;
            let token = match disk::read_text(&path, MAX_SECRET as u64) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                other => Some(Zeroizing::new(other?).as_str().into()),
            };
            Ok(Self { path, token, _lock: lock })
        })
        .await
    }

    pub fn token(&self) -> Option<&SecretString> {
        self.token.as_ref()
    }

    pub async fn replace(self, token: SecretString) -> Result<(), Unavailable> {
        blocking(move || {
            let locked = self;
            disk::write_atomically(&locked.path, token.expose_secret().as_bytes(), disk::PRIVATE)
        })
        .await
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Unavailable> {
    let done = tokio::task::spawn_blocking(work).await.map_err(Unavailable::new)?;
    done.map_err(|error| {
        Unavailable::new(format!("cannot keep the refresh token in the state folder: {error}"))
    })
}
