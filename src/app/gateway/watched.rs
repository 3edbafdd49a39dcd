//! The files that one tenant was loaded from, and whether they have changed since.
//!
//! A look at them costs a `stat` each. Their contents decide, so that when a ConfigMap replaces
//! every file, only the tenants that differ are loaded again.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use zeroize::Zeroizing;

use crate::{disk, source::MAX_FILE_SIZE};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Aspect {
    Contents,
    /// For a secret, whose contents the vault follows by itself.
    Presence,
}

#[derive(Default)]
pub struct Watched {
    digests: BTreeMap<(PathBuf, Aspect), u64>,
    /// Of all the files' metadata: at the last look, and when the contents were last compared.
    stamp: Option<u64>,
    compared_at: Option<u64>,
}

impl Watched {
    /// Call it before reading the file, so that a change in between is not missed.
    pub fn note(&mut self, path: &Path, aspect: Aspect) {
        self.digests.entry((path.to_owned(), aspect)).or_insert_with(|| digest(path, aspect));
    }

    /// Whether they differ and were still since the last look: half a policy could be one without
    /// its `deny`.
    pub fn has_changed(&mut self) -> bool {
        let stamp = Some(self.stamp_now());
        if std::mem::replace(&mut self.stamp, stamp) != stamp || self.compared_at == stamp {
            return false;
        }
        self.compared_at = stamp;
        self.differs()
    }

    pub fn differs(&self) -> bool {
        self.digests.iter().any(|((path, aspect), known)| digest(path, *aspect) != *known)
    }

    /// Whether the last look found them as the one before it did.
    pub fn is_still(&self) -> bool {
        self.stamp.is_some() && self.stamp == self.compared_at
    }

    fn stamp_now(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for (path, _) in self.digests.keys() {
            let stamp = |it: std::fs::Metadata| {
                (disk::identity(&it), it.len(), it.ctime(), it.ctime_nsec(), it.modified().ok())
            };
            path.metadata().ok().map(stamp).hash(&mut hasher);
        }
        hasher.finish()
    }
}

fn digest(path: &Path, aspect: Aspect) -> u64 {
    // Opening a pipe would block.
    let (is_file, mut hasher) = (path.is_file(), DefaultHasher::new());
    is_file.hash(&mut hasher);
    if is_file && aspect == Aspect::Contents {
        disk::read(path, MAX_FILE_SIZE).ok().map(Zeroizing::new).as_deref().hash(&mut hasher);
    }
    hasher.finish()
}
