//! Locks and disk work for tokens that several proxies keep together.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use aws_lc_rs::digest;
use tokio::time::{sleep, timeout};

use super::Unavailable;
use crate::disk;

/// For the lock, and for each use of the disk.
const TIMEOUT: Duration = Duration::from_secs(20);
const LOCK_INTERVAL: Duration = Duration::from_millis(25);

pub async fn take_locks(locks: &[File]) -> Result<(), Unavailable> {
    timeout(TIMEOUT, take_in_order(locks)).await.map_err(|_| {
        Unavailable::new(format!(
            "another standin has been refreshing it for {} s: if that one is suspended, resume or end it",
            TIMEOUT.as_secs()
        ))
    })?
}

/// Tries a write beside `file`: a token must not be spent unless the next one can be kept.
pub fn probe(file: &Path) -> io::Result<()> {
    let probe = file.with_added_extension("probe");
    disk::write_atomically(&probe, b"\n", disk::PRIVATE)?;
    fs::remove_file(probe)
}

/// What is no folder of this user's has none. Any other failure could hide the newest token.
pub fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    match fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | PermissionDenied) => {
            Ok(Vec::new())
        }
        listed => listed?.map(|entry| Ok(entry?.path())).collect(),
    }
}

async fn take_in_order(locks: &[File]) -> Result<(), Unavailable> {
    for lock in locks {
        while let Err(error) = lock.try_lock() {
            match error {
                TryLockError::WouldBlock => sleep(LOCK_INTERVAL).await,
                TryLockError::Error(error) => return Err(cannot_keep(error)),
            }
        }
    }
    Ok(())
}

pub fn fingerprint(bytes: &[u8]) -> String {
    hex::encode(&digest::digest(&digest::SHA256, bytes).as_ref()[..8])
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Unavailable> {
    let done = timeout(TIMEOUT, tokio::task::spawn_blocking(work)).await;
    let done = done.map_err(|_| cannot_keep("its disk gave no answer in time"))?;
    done.map_err(cannot_keep)?.map_err(cannot_keep)
}

fn cannot_keep(cause: impl std::fmt::Display) -> Unavailable {
    Unavailable::new(format!("cannot keep the refresh token in the state folder: {cause}"))
}
