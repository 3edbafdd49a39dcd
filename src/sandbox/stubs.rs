//! A mount needs something to stand on. Where the view shows what the host lacks, an empty file or
//! folder is made for as long as some run needs it.
//!
//! A stub has the sticky bit, by which runs know each other's, and each run that uses it holds a
//! shared lock on it. The last to end removes it, unless it has been filled in the meantime.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::{
        fd::{AsRawFd, RawFd},
        unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use super::view::{View, blank_for};

const FOLDER_MODE: u32 = 0o1700;
const FILE_MODE: u32 = 0o1600;

/// Each after the folders around it.
#[derive(Default)]
pub struct Stubs(Vec<(PathBuf, File)>);

impl Stubs {
    /// Where the user may make nothing, the sandbox lacks the path as the host does.
    pub fn make(view: &View) -> Self {
        let mut wanted = std::collections::BTreeMap::new();
        for (path, replacement) in &view.replaced {
            wanted.extend(path.ancestors().map(|folder| (folder, true)));
            wanted.insert(path, replacement.with.is_dir());
        }
        let is_hosts = |path: &Path| path.parent().and_then(|it| view.hidden_by(it)).is_none();
        let held = wanted.into_iter().filter(|(path, _)| is_hosts(path));
        Self(held.filter_map(|(path, is_folder)| hold(path, is_folder)).collect())
    }

    pub fn descriptors(&self) -> Vec<RawFd> {
        self.0.iter().map(|(_, lock)| lock.as_raw_fd()).collect()
    }

    /// Call this from the host's mount namespace: a mount point cannot be removed from its own.
    pub fn remove(self) {
        for (path, _lock) in self.0.into_iter().rev().filter(|(_, lock)| lock.try_lock().is_ok()) {
            let is_blank = || fs::read(&path).is_ok_and(|text| text == blank_for(&path).as_bytes());
            if let Some(mode) = stub_mode(&path)
                && fs::remove_dir(&path).is_err()
                && !(is_blank() && fs::remove_file(&path).is_ok())
            {
                let _ = fs::set_permissions(&path, Permissions::from_mode(mode & 0o777));
            }
        }
    }
}

fn hold(path: &Path, is_folder: bool) -> Option<(PathBuf, File)> {
    // This fails where something is there already, which may be another run's stub.
    let _ = create(path, is_folder);
    stub_mode(path)?;
    let lock = File::open(path).ok()?;
    lock.lock_shared().ok()?;
    Some((path.to_owned(), lock))
}

fn create(path: &Path, is_folder: bool) -> io::Result<()> {
    if is_folder {
        return fs::DirBuilder::new().mode(FOLDER_MODE).create(path);
    }
    let mut file = File::options().write(true).create_new(true).mode(FILE_MODE).open(path)?;
    file.write_all(blank_for(path).as_bytes())
}

fn stub_mode(path: &Path) -> Option<u32> {
    let found = path.symlink_metadata().ok()?;
    let mode = if found.is_dir() { FOLDER_MODE } else { FILE_MODE };
    (found.mode() & 0o1777 == mode).then_some(mode)
}
