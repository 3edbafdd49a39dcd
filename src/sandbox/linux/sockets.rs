//! Finds the host's Unix sockets, to cover them in a container where Landlock cannot refuse them.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::FileTypeExt},
    path::{Path, PathBuf},
};

use crate::sandbox::error::{Attempt, Error};

/// The sockets that are bound to an absolute path in this network namespace, at this moment.
pub fn bound() -> Result<Vec<PathBuf>, Error> {
    let table = fs::read("/proc/net/unix").to("list the host's sockets")?;
    // The path is the last column, and the only one with a slash. An abstract name begins with `@`.
    let named = table.split(|byte| *byte == b'\n').filter_map(|row| {
        let start = row.iter().position(|byte| b"/@".contains(byte))?;
        Some(Path::new(OsStr::from_bytes(&row[start..]))).filter(|path| path.is_absolute())
    });
    let is_socket = |path: &PathBuf| path.metadata().is_ok_and(|file| file.file_type().is_socket());
    Ok(named.filter_map(|path| path.canonicalize().ok()).filter(is_socket).collect())
}
