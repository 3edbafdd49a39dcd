//! This binary as a container needs it. The image may have another C library or none, so a dynamic
//! binary brings its own loader.

use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{environment, sandbox::places::INIT_FOLDER};

pub struct Binary {
    /// Each file's place in the container, and its place here.
    pub files: Vec<(PathBuf, PathBuf)>,
    /// What starts it in the container.
    pub words: Vec<OsString>,
}

impl Binary {
    pub fn find() -> io::Result<Self> {
        let folder = Path::new(INIT_FOLDER);
        let binary = std::env::current_exe()?;
        let (mut files, mut words) = (Vec::new(), Vec::new());
        // This is how `ldd` asks. A static binary prints its version instead, which has no path.
        let mut list = Command::new(&binary);
        list.arg("--version").env_clear().env("LD_TRACE_LOADED_OBJECTS", "1");
        let list =
            list.envs(environment::var("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        for line in String::from_utf8_lossy(&list.output()?.stdout).lines() {
            let Some((object, _address)) = line.trim().rsplit_once(" (") else { continue };
            let (name, source) = object.split_once(" => ").unwrap_or((object, object));
            let is_loader = name.starts_with('/');
            if is_loader {
                words = vec![folder.join("loader").into(), "--library-path".into(), folder.into()];
            }
            if source.starts_with('/') {
                let target = folder.join(if is_loader { "loader" } else { name });
                files.push((target, fs::canonicalize(source)?));
            }
        }
        files.push((folder.join("standin"), binary));
        words.push(folder.join("standin").into());
        Ok(Self { files, words })
    }
}
