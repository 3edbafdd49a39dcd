//! Bounded reads, atomic writes, and files that grow a line at a time.

use std::{
    fs::{DirBuilder, File, Metadata, OpenOptions, Permissions},
    io::{self, Read, Write},
    os::fd::AsRawFd,
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

pub const PRIVATE: u32 = 0o600;
pub const PUBLIC: u32 = 0o644;

/// Reads a file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("it is over the limit of {} KiB", limit / 1024)));
    }
    Ok(bytes)
}

/// Reads UTF-8 text of at most `limit` bytes, without its byte order mark.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    let mut text = String::from_utf8(read(path, limit)?)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or_else(|| io::Error::other("it is not UTF-8 text: save it as UTF-8"))?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// A reader, even after a crash, sees the old contents or the new. A link at `path` is replaced,
/// never followed.
pub fn write_atomically(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let mut file = tempfile::Builder::new().prefix(".partial").tempfile_in(parent(path))?;
    file.write_all(contents)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    // Public files are written anew at each start, so only private ones need to outlast a power cut.
    if mode == PRIVATE {
        file.as_file().sync_all()?;
    }
    file.persist(path)?;
    if mode == PRIVATE {
        File::open(parent(path))?.sync_all()?;
    }
    Ok(())
}

/// Makes the folder if need be, and closes it to other users.
pub fn private_folder(path: &Path) -> io::Result<()> {
    std::fs::create_dir_all(parent(path))?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    std::fs::set_permissions(path, Permissions::from_mode(0o700))
}

/// Calls `using` with a path to the socket `name` in `folder`. A socket's path has about 100 bytes
/// at most, which Linux lets us stay under by naming the folder through a descriptor.
pub fn with_short_path<T>(
    folder: &Path,
    name: &str,
    using: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    if !cfg!(target_os = "linux") {
        return through_link(folder, name, using);
    }
    let handle = File::open(folder)?;
    using(format!("/proc/self/fd/{}/{name}", handle.as_raw_fd()).into())
}

/// Elsewhere a path that is too long goes through a link, which lasts for the call.
fn through_link<T>(
    folder: &Path,
    name: &str,
    using: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    const MAX_ON_MACOS: usize = 103;
    if folder.join(name).as_os_str().len() <= MAX_ON_MACOS {
        return using(folder.join(name));
    }
    let folder = folder.canonicalize()?;
    // In a sticky folder, no other user can point it elsewhere.
    let link =
        tempfile::Builder::new().prefix("standin-").make_in("/tmp", |at| symlink(&folder, at))?;
    using(link.path().join(name))
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

pub fn appending() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.append(true).create(true).mode(PRIVATE);
    options
}

/// A crash can leave half a line, which must not swallow the next.
pub fn end_torn_line(mut file: &File, path: &Path) -> io::Result<()> {
    if let Some(last) = file.metadata()?.len().checked_sub(1) {
        let mut byte = [0];
        File::open(path)?.read_exact_at(&mut byte, last)?;
        if byte != *b"\n" {
            file.write_all(b"\n")?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    #[test]
    fn a_link_leads_to_a_socket_in_a_deep_folder_and_is_removed() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("deep".repeat(40));
        std::fs::create_dir(&folder).unwrap();
        assert!(UnixListener::bind(folder.join("socket")).is_err());

        let _listener = through_link(&folder, "socket", UnixListener::bind).unwrap();
        let connect = |path: PathBuf| UnixStream::connect(&path).map(|_| path);
        let used = through_link(&folder, "socket", connect).unwrap();
        assert!(folder.join("socket").exists() && !used.exists());
    }
}
