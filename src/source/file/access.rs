//! The `files` block: what the sandbox can write, and what it sees of the home folder.

use std::path::{Path, PathBuf};

use super::shape::access::Files;
use crate::source::{Loader, Place};

/// What all the `files` blocks add up to. A relative path starts at the working folder.
#[derive(Debug, Clone, Default)]
pub struct FileAccess {
    pub private_home: bool,
    /// With none, there is no boundary.
    pub write: Option<Vec<PathBuf>>,
    pub read: Vec<PathBuf>,
}

pub fn add(loader: &mut Loader<'_>, files: Files, place: &Place) {
    let mut paths = |key, typed: Vec<String>| {
        let mut paths = Vec::new();
        for (typed, place) in place.items(key, typed) {
            let typed = if typed.trim() == "~" { "~/" } else { typed.trim() };
            let is_anothers = typed.starts_with('~') && !typed.starts_with("~/");
            if typed.is_empty() || is_anothers || typed.contains('\0') {
                let message =
                    format!("{typed:?} is not a path: write one such as `.` or `~/notes`");
                loader.draft.problems.error(&place, message);
            }
            paths.push(loader.resolve(Path::new(""), typed));
        }
        paths
    };
    let (write, read) = (files.write.map(|write| paths("write", write)), paths("read", files.read));
    let access = &mut loader.draft.file_access;
    access.private_home |= files.home.is_some();
    access.read.extend(read);
    if let Some(write) = write {
        access.write.get_or_insert_default().extend(write);
    }
}
