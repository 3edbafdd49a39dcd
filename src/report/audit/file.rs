//! The open audit file, which follows its name when the file there is deleted, renamed or full.

use std::{
    fs::{DirBuilder, File},
    io::{self, Write},
    os::{
        fd::AsFd,
        unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use super::{
    AuditTarget,
    rotation::{ROTATE_AT, Rotation},
};
use crate::disk::{appending, end_torn_line, identity};

pub struct LogFile {
    file: File,
    /// With no link in it. A pipe, a device and standard output have none, and are never reopened.
    path: Option<PathBuf>,
    rotation: Option<Rotation>,
    /// What was last said to be wrong, so that it is not said again for each batch.
    trouble: Option<String>,
    /// Whether a file was deleted while it was the log.
    pub was_deleted: bool,
}

impl LogFile {
    pub fn open(target: &AuditTarget) -> io::Result<Self> {
        let (file, path) = match target {
            AuditTarget::Rotated(path) | AuditTarget::Appended(path) => {
                let file = appending().open(path)?;
                end_torn_line(&file, path)?;
                let is_regular = file.metadata()?.is_file();
                (file, path.canonicalize().ok().filter(|_| is_regular))
            }
            AuditTarget::Stdout => (io::stdout().as_fd().try_clone_to_owned()?.into(), None),
        };
        let rotation = matches!(target, AuditTarget::Rotated(_)).then(Rotation::default);
        Ok(Self { file, path, rotation, trouble: None, was_deleted: false })
    }

    /// Fails rather than write to a file that no one can read any more.
    pub fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        self.follow_name()?;
        self.file.write(text)
    }

    /// Opens the path anew if it no longer leads to the open file.
    pub fn follow_name(&mut self) -> io::Result<()> {
        let Some(path) = self.path.clone() else { return Ok(()) };
        let open = self.file.metadata()?;
        if path.metadata().is_ok_and(|named| identity(&named) == identity(&open)) {
            return Ok(());
        }
        let (shown, is_deleted) = (path.display(), open.nlink() == 0);
        self.was_deleted |= is_deleted;
        match self.open_anew(&path) {
            Ok(file) => {
                let fate = if is_deleted { "deleted, and its lines with it" } else { "renamed" };
                tracing::warn!("the audit log {shown} was {fate}: it is opened anew");
                (self.file, self.trouble) = (file, None);
            }
            Err(error) if is_deleted => {
                let why = format!("{shown} was deleted, and cannot be opened anew: {error}");
                return Err(io::Error::other(why));
            }
            Err(error) => self.complain(format!(
                "cannot open the audit log {shown} anew, so the renamed file gets its lines: {error}"
            )),
        }
        Ok(())
    }

    fn open_anew(&self, path: &Path) -> io::Result<File> {
        if let Some(folder) = path.parent().filter(|_| self.rotation.is_some()) {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        // The sandbox words much of a line. If it can write this folder, it must not have the
        // lines added to some other file through a link, nor hold up the open with a pipe.
        let file = appending().custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
        let found = file.metadata()?;
        if !found.is_file() || found.nlink() > 1 {
            return Err(io::Error::other("a link or a special file is in its place"));
        }
        end_torn_line(&file, path).map(|()| file)
    }

    /// Call it between lines. If it fails, the lines go on to the full file.
    pub fn rotate_if_full(&mut self) {
        let (Some(path), Some(rotation)) = (&self.path, &mut self.rotation) else { return };
        if self.file.metadata().is_ok_and(|file| file.len() >= ROTATE_AT && file.nlink() > 0) {
            match rotation.rotate(path) {
                Ok(file) => (self.file, self.trouble) = (file, None),
                Err(error) => self.complain(format!("cannot rotate the audit log: {error}")),
            }
        }
    }

    fn complain(&mut self, trouble: String) {
        if self.trouble.as_ref() != Some(&trouble) {
            tracing::error!("{trouble}");
            self.trouble = Some(trouble);
        }
    }
}
