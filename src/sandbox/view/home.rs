//! The folder that stands in for the home folder, kept for each project and agent.
//!
//! A sandbox wrote what is in it, and another may be writing now. So each step of a path is opened
//! from the one before, and no link is followed.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use rustix::{
    fs::{
        AtFlags, FileType, Mode, OFlags, mkdirat, openat, readlinkat, renameat, statat, symlinkat,
        unlinkat,
    },
    io::Errno,
};
use serde::{Deserialize, Serialize};

use super::{MAX_FILE, Project, Trail};
use crate::{
    disk,
    sandbox::error::{Attempt, Error},
};

/// Opening a pipe would otherwise wait for a writer.
const SAFELY: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);
const OWNERS_FILE: Mode = Mode::RUSR.union(Mode::WUSR);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PrivateHome {
    /// The real home folder's path, at which the command sees this one if there are mounts.
    pub(in crate::sandbox) at: PathBuf,
    pub(in crate::sandbox) folder: PathBuf,
}

impl PrivateHome {
    pub(super) fn open(
        at: PathBuf,
        state: &Path,
        project: &Project,
        owner: &str,
    ) -> Result<Self, Error> {
        let folder = state.join("homes").join(project.key()).join(owner);
        disk::private_folder(&folder).to(format!("make the private home {folder:?}"))?;
        Ok(Self {
            at,
            folder: Trail::follow(&std::path::absolute(&folder).to("find the private home")?).end,
        })
    }

    /// An ordinary file's contents.
    pub fn read(&self, relative: &Path) -> Option<Vec<u8>> {
        let (folder, name) = self.folder_of(relative).ok()?;
        let file = File::from(openat(folder, name, SAFELY, Mode::empty()).ok()?);
        file.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_FILE)?;
        let mut contents = Vec::new();
        file.take(MAX_FILE).read_to_end(&mut contents).ok().map(|_| contents)
    }

    /// Writes a file whole, in the place of whatever was there, and makes the folders around it.
    pub fn seed(&self, relative: &Path, contents: &[u8]) -> Result<(), Error> {
        let write = || {
            let (folder, name) = self.folder_of(relative)?;
            // Beside the home, where no sandbox can reach it.
            let mut file = tempfile::NamedTempFile::new_in(self.folder.join(".."))?;
            file.write_all(contents)?;
            make_way(folder.as_fd(), name, FileType::RegularFile)?;
            io::Result::Ok(renameat(rustix::fs::CWD, file.path(), folder, name)?)
        };
        write().to(format!("write {:?} (delete it, and start again)", self.folder.join(relative)))
    }

    /// Puts a link to the real home folder's own at `relative`, unless a folder there has files.
    pub fn link(&self, relative: &Path) -> io::Result<()> {
        let (folder, name) = self.folder_of(relative)?;
        let target = self.at.join(relative);
        let found = readlinkat(&folder, name, Vec::new());
        if found.is_ok_and(|found| found.as_bytes() == target.as_os_str().as_bytes()) {
            return Ok(());
        }
        make_way(folder.as_fd(), name, FileType::Unknown)?;
        Ok(symlinkat(target, folder, name)?)
    }

    /// Removes a file or link, if there is one.
    pub fn remove(&self, relative: &Path) -> Result<(), Error> {
        let remove = || {
            let (folder, name) = self.folder_of(relative)?;
            match unlinkat(folder, name, AtFlags::empty()) {
                Err(Errno::NOENT) => Ok(()),
                removed => io::Result::Ok(removed?),
            }
        };
        remove().to(format!("remove {:?}", self.folder.join(relative)))
    }

    fn folder_of<'a>(&self, relative: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (parent, name) = relative.parent().zip(relative.file_name()).ok_or(Errno::INVAL)?;
        Ok((make_place(File::open(&self.folder)?.as_fd(), parent, true)?, name))
    }
}

/// Opens the folder or file at `relative` in a private home. What is missing on the way is made,
/// and what is of another kind is replaced.
pub fn make_place(home: BorrowedFd, relative: &Path, is_folder: bool) -> io::Result<OwnedFd> {
    let mut place = home.try_clone_to_owned()?;
    let mut steps = relative.components().peekable();
    while let Some(step) = steps.next() {
        let Component::Normal(name) = step else { return Err(Errno::INVAL.into()) };
        place = if is_folder || steps.peek().is_some() {
            make_way(place.as_fd(), name, FileType::Directory)?;
            match mkdirat(&place, name, Mode::RWXU) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
            openat(&place, name, SAFELY | OFlags::DIRECTORY, Mode::empty())?
        } else {
            make_way(place.as_fd(), name, FileType::RegularFile)?;
            openat(&place, name, SAFELY | OFlags::CREATE, OWNERS_FILE)?
        };
    }
    Ok(place)
}

/// Removes what has this name, unless it is of the `wanted` kind. A folder goes only if it is empty.
fn make_way(folder: BorrowedFd, name: &OsStr, wanted: FileType) -> io::Result<()> {
    let found = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW);
    match found.map(|found| FileType::from_raw_mode(found.st_mode)) {
        Ok(kind) if kind == wanted => Ok(()),
        Ok(FileType::Directory) => Ok(unlinkat(folder, name, AtFlags::REMOVEDIR)?),
        Ok(_) => Ok(unlinkat(folder, name, AtFlags::empty())?),
        Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn links_that_a_sandbox_left_are_never_followed() {
        let root = tempfile::tempdir().unwrap();
        let [folder, outside] = ["home", "outside"].map(|name| root.path().join(name));
        fs::create_dir(&folder).unwrap();
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("file"), "real").unwrap();
        let home = PrivateHome { at: "/h".into(), folder: folder.clone() };

        for (link, target, path) in [("a", "", "a/file"), ("b", "file", "b")] {
            let plant = || {
                let _ = fs::remove_dir_all(folder.join(link));
                symlink(outside.join(target), folder.join(link)).unwrap();
            };
            plant();
            assert_eq!(home.read(path.as_ref()), None);
            plant();
            home.remove(path.as_ref()).unwrap();
            plant();
            home.seed(path.as_ref(), b"seed").unwrap();
            assert_eq!(home.read(path.as_ref()).unwrap(), b"seed");
        }
        assert!(home.seed("../outside/file".as_ref(), b"seed").is_err());
        assert_eq!(fs::read_to_string(outside.join("file")).unwrap(), "real");
    }
}
