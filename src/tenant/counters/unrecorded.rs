//! Spend that the store could not take, kept on disk so that the next process can send it.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::disk;

const MAX_FILE: u64 = 4096;

/// Tokens, and billionths of a dollar.
pub type Pair = [u64; 2];

/// All that one process has spent for one tenant.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    pub tenant: String,
    /// Random. With it the store knows what it has counted before.
    pub replica: u64,
    pub total: Pair,
    /// As much of the total as the store is known to have.
    pub recorded: Pair,
}

pub struct Unrecorded(PathBuf);

impl Unrecorded {
    pub fn new(folder: PathBuf) -> io::Result<Arc<Self>> {
        disk::private_folder(&folder)?;
        Ok(Arc::new(Self(folder)))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn left_over(&self) -> io::Result<Vec<Spend>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "json") {
                match disk::read(&path, MAX_FILE).and_then(|it| Ok(serde_json::from_slice(&it)?)) {
                    Ok(spend) => found.push(spend),
                    Err(error) => tracing::warn!("{} is skipped: {error}", path.display()),
                }
            }
        }
        Ok(found)
    }

    pub fn save(&self, spend: &Spend) {
        let (path, text) = (self.path(spend), serde_json::to_vec(spend).unwrap_or_default());
        if let Err(error) = disk::write_atomically(&path, &text, disk::PRIVATE) {
            tracing::warn!("cannot keep unrecorded spend in {}: {error}", path.display());
        }
    }

    /// A file that stays does no harm, since the store counts no spend twice.
    pub fn forget(&self, spend: &Spend) {
        let _ = fs::remove_file(self.path(spend));
    }

    fn path(&self, spend: &Spend) -> PathBuf {
        self.0.join(format!("{:016x}.json", spend.replica))
    }
}
