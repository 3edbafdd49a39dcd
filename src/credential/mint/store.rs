//! Keeps the newest refresh token, since a provider that rotates them voids the one before, and the
//! access token that came with it.
//!
//! Each proxy writes in its own state folder. Those that differ only in `--name` also read, lock and
//! update each other's files, so that they act as one client.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use rustix::process::{Pid, getpid, test_kill_process};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::checked_token;
use crate::{
    credential::{
        MAX_SECRET, Unavailable,
        cached::Lease,
        keeping::{blocking, entries, fingerprint, probe, take_locks},
        location::Material,
    },
    disk, environment,
};

/// An access token that is due sooner is not worth taking over.
const MIN_USE: Duration = Duration::from_secs(1);

/// Holds the locks, so that two proxies never spend the same token.
pub struct Store {
    refresh: Record,
    access: Record,
    _locks: Vec<File>,
}

#[derive(Serialize, Deserialize)]
struct Access<T> {
    token: T,
    due: SystemTime,
    expires: SystemTime,
    /// A token whose lifetime was only assumed is trusted while the process that got it runs.
    minter: Option<i32>,
}

impl Store {
    /// The files are named after the token that the source gives, so a new one there starts afresh.
    /// An access token is shared only among those who would ask for it with the same `purpose`.
    pub async fn lock(
        folder: &Path,
        service: &str,
        source: &SecretString,
        purpose: &[u8],
    ) -> Result<Self, Unavailable> {
        let source = fingerprint(source.expose_secret().as_bytes());
        let record = |extension: &str| {
            let ending = format!("-{source}{extension}");
            Record { own: folder.join(format!("{service}{ending}")), ending }
        };
        let (lock, folder) = (record(".lock"), folder.to_owned());
        let locks = blocking(move || {
            disk::private_folder(&folder)?;
            // Made before the others are sought: of two that start at once, one sees the other's.
            File::create(&lock.own)?;
            lock.copies()?.iter().map(File::open).collect::<io::Result<Vec<_>>>()
        })
        .await?;
        take_locks(&locks).await?;
        let access = record(&format!(".{}.access", fingerprint(purpose)));
        Ok(Self { refresh: record(""), access, _locks: locks })
    }

    /// The token to spend, if it is no longer the source's.
    pub async fn refresh_token(&self) -> Result<Option<SecretString>, Unavailable> {
        let record = self.refresh.clone();
        blocking(move || {
            probe(&record.own)?;
            Ok(record.read()?.map(|text| text.as_str().into()))
        })
        .await
    }

    pub async fn keep_refresh_token(&self, token: SecretString) -> Result<(), Unavailable> {
        let record = self.refresh.clone();
        blocking(move || record.write(token.expose_secret().as_bytes())).await
    }

    /// The token from the last refresh, unless it is due, damaged or the one that was `rejected`.
    pub async fn access_token(
        &self,
        rejected: Option<&SecretString>,
    ) -> Result<Option<Lease<Material>>, Unavailable> {
        let record = self.access.clone();
        let text = blocking(move || Ok(record.read().ok().flatten())).await?;
        Ok(text.and_then(|text| {
            let Access::<SecretString> { token, due, expires, minter } =
                serde_json::from_str(&text).ok()?;
            let is_good = due > SystemTime::now() + MIN_USE
                && minter.and_then(Pid::from_raw).is_none_or(|pid| test_kill_process(pid).is_ok())
                && rejected.is_none_or(|it| it.expose_secret() != token.expose_secret());
            let value = checked_token(&token).ok().filter(|_| is_good)?;
            Some(Lease { value, due: Some(due), expires: Some(expires) })
        }))
    }

    pub async fn keep_access_token(
        &self,
        lease: &Lease<Material>,
        is_lifetime_known: bool,
    ) -> Result<(), Unavailable> {
        let Some((due, expires)) = lease.due.zip(lease.expires) else { return Ok(()) };
        let minter = (!is_lifetime_known).then(|| getpid().as_raw_pid());
        let access = Access { token: lease.value.text()?.expose_secret(), due, expires, minter };
        let json = Zeroizing::new(serde_json::to_vec(&access).map_err(Unavailable::new)?);
        let record = self.access.clone();
        blocking(move || record.write(&json)).await
    }
}

/// One file, of which other proxies may have copies, under their own names for the service.
#[derive(Clone)]
struct Record {
    own: PathBuf,
    ending: String,
}

impl Record {
    /// Those that exist, its own among them, in an order on which all proxies agree.
    fn copies(&self) -> io::Result<Vec<PathBuf>> {
        let mut copies = Vec::new();
        for folder in token_folders(self.own.parent().ok_or(io::ErrorKind::InvalidInput)?)? {
            copies.extend(entries(&folder)?);
        }
        copies.retain(|file| file.to_string_lossy().ends_with(&self.ending));
        copies.sort();
        Ok(copies)
    }

    fn read(&self) -> io::Result<Option<Zeroizing<String>>> {
        let written = |path: &PathBuf| path.metadata().and_then(|it| it.modified()).ok();
        let newest = self.copies()?.into_iter().max_by_key(written);
        newest.map(|path| disk::read_text(&path, MAX_SECRET as u64).map(Zeroizing::new)).transpose()
    }

    fn write(&self, contents: &[u8]) -> io::Result<()> {
        disk::write_atomically(&self.own, contents, disk::PRIVATE)?;
        for copy in self.copies().iter().flatten().filter(|copy| **copy != self.own) {
            // One that cannot be updated loses to the newer.
            let _ = disk::write_atomically(copy, contents, disk::PRIVATE);
        }
        Ok(())
    }
}

/// The token folder of every name, or `own` alone if `--state` put it elsewhere, where the folders
/// beside it could be anyone's. All are real paths, so that no file is locked twice.
fn token_folders(own: &Path) -> io::Result<Vec<PathBuf>> {
    let base = environment::base_folder("XDG_STATE_HOME", ".local/state");
    let states = base.map(|base| entries(&base.join("standin"))).transpose()?;
    let tokens_in = |state: &PathBuf| Some(state.canonicalize().ok()?.join(own.file_name()?));
    let mut folders: Vec<_> = states.iter().flatten().filter_map(tokens_in).collect();
    folders.sort();
    folders.dedup();
    Ok(if folders.iter().any(|folder| folder == own) { folders } else { vec![own.to_owned()] })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_lock_that_is_never_given_back_is_not_awaited_for_ever() {
        let (folder, source) = (tempfile::tempdir().unwrap(), "token".into());
        let lock = |service| Store::lock(folder.path(), service, &source, b"");
        let held = lock("api").await.unwrap();
        let cause = lock("renamed").await.err().unwrap().to_string();
        assert!(cause.starts_with("another standin has been refreshing it for 20 s"), "{cause}");
        drop(held);
        assert!(lock("api").await.is_ok());
    }
}
