//! The private folder that carries a proxy's identity across restarts.
//!
//! Each file is written whole or not at all, and none depends on another, so a start that was
//! killed at any point leaves a folder that opens.

pub mod run;

use std::{
    fs::{File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use zeroize::Zeroizing;

use crate::{credential::Seed, disk, tls::Ca};

const FORMAT: &str = "1";
const FORMAT_FILE: &str = "format";
const MAX_FILE: u64 = 64 << 10;

pub const AUDIT_LOG: &str = "audit.jsonl";
pub const BUDGET: &str = "budget";
pub const CONTROL_SOCKET: &str = "control.sock";
pub const TOKENS: &str = "tokens";

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error("cannot use {path}: {1}", path = .0.display())]
    Io(PathBuf, io::Error),
    #[error("another standin holds {}: stop it, or pick another --name", .0.display())]
    Held(PathBuf),
    #[error("{path} has format {1:?}, and this standin reads format {FORMAT}: upgrade, or pick another --name", path = .0.display())]
    Format(PathBuf, String),
    #[error("{path} cannot be used: {1}. Delete it to have a new one made, then restart the sandbox", path = .0.display())]
    Damaged(PathBuf, String),
}

#[derive(Debug, Clone)]
pub struct State(PathBuf);

/// Keeps other proxies out of a folder until it is dropped or the process ends.
pub struct Lock {
    _folder: File,
}

impl Lock {
    pub fn take(folder: &Path) -> Result<Self, StateError> {
        let failed = |error| StateError::Io(folder.to_owned(), error);
        let file = File::open(folder).map_err(failed)?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _folder: file }),
            Err(TryLockError::WouldBlock) => Err(StateError::Held(folder.to_owned())),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }
}

impl State {
    pub fn open(folder: &Path) -> Result<Self, StateError> {
        let absolute = disk::private_folder(folder).and_then(|()| folder.canonicalize());
        let state = Self(absolute.map_err(|error| StateError::Io(folder.to_owned(), error))?);
        state.read_or_make(FORMAT_FILE, || Ok(format!("{FORMAT}\n").into()))?;
        Self::check_format(&state.0).map(|()| state)
    }

    /// A folder that has no format yet passes.
    pub fn check_format(folder: &Path) -> Result<(), StateError> {
        let path = folder.join(FORMAT_FILE);
        match disk::read_text(&path, MAX_FILE) {
            Ok(format) if format.trim() == FORMAT => Ok(()),
            Ok(format) => Err(StateError::Format(folder.to_owned(), format.trim().to_owned())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(StateError::Io(path, error)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn seed(&self, _: &Lock) -> Result<Seed, StateError> {
        self.seed_in("seed")
    }

    /// An agent saves placeholders in its home, which its other sessions share, so they must last.
    pub fn agents_seed(&self) -> Result<Seed, StateError> {
        self.seed_in("agents-seed")
    }

    fn seed_in(&self, name: &str) -> Result<Seed, StateError> {
        let (path, text) = self.read_or_make(name, || Ok(hex::encode(&Seed::random().0).into()))?;
        Seed::from_hex(&text)
            .ok_or_else(|| StateError::Damaged(path, "it is not 64 hex digits".to_owned()))
    }

    pub fn ca(&self, _: &Lock) -> Result<Ca, StateError> {
        let now = SystemTime::now();
        let (path, pem) =
            self.read_or_make("ca-key.pem", || Ca::generate(now).map_err(io::Error::other))?;
        Ca::from_pem(&pem, &pem, now).map_err(|error| StateError::Damaged(path, error.to_string()))
    }

    fn read_or_make(
        &self,
        name: &str,
        make: impl FnOnce() -> io::Result<Zeroizing<String>>,
    ) -> Result<(PathBuf, Zeroizing<String>), StateError> {
        let path = self.0.join(name);
        let text = match disk::read_text(&path, MAX_FILE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => make().and_then(|text| {
                disk::write_atomically(&path, text.as_bytes(), disk::PRIVATE).map(|()| text)
            }),
            read => read.map(Zeroizing::new),
        };
        match text {
            Ok(text) => Ok((path, text)),
            Err(error) => Err(StateError::Io(path, error)),
        }
    }
}
