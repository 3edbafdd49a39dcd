//! Trust for the runtimes that carry their own roots, and so read no store of the system's.
//!
//! An agent starts an MCP server with little more than `PATH` and `HOME`. So on `PATH`, just before
//! each such runtime, stands a script that puts back the variables of trust and becomes the runtime.

use std::{
    collections::BTreeSet,
    env::{join_paths, split_paths},
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::Path,
};

use super::{Share, trust};
use crate::disk;

const RUNTIMES: [&str; 6] = ["bun", "node", "python", "python3", "uv", "uvx"];

/// Gives the sandbox's `PATH`.
pub fn put_on(path: &OsStr, share: &Share) -> io::Result<OsString> {
    // dash drops the variables whose names it cannot use, and npm reads some such.
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash -p" } else { "/bin/sh" };
    let bundle = share.seen(trust::BUNDLE)?;
    let exports = crate::sandbox::variables::TRUST_VARIABLES
        .map(|name| format!("export {name}=\"${{{name}-{bundle}}}\"\n"));

    let (mut waiting, mut folders) = (BTreeSet::from(RUNTIMES), Vec::new());
    for (position, folder) in split_paths(path).enumerate() {
        let own = format!("launch/{position}");
        let (scripts, seen) = (share.folder.join(&own), share.seen(&own)?);
        for name in waiting.extract_if(.., |name| is_executable(&folder.join(name))) {
            let program = folder.join(name);
            let absolute = program.to_str().filter(|_| program.is_absolute());
            let Some(quoted) = absolute.and_then(|path| shlex::try_quote(path).ok()) else {
                continue;
            };
            // A version manager's shim can search `PATH` in its turn, and must not find the script.
            let leave = match is_runtime(&program, name) {
                true => String::new(),
                false => format!(
                    "while [ \"${{PATH#*{seen}:}}\" != \"$PATH\" ]; do PATH=${{PATH%%{seen}:*}}${{PATH#*{seen}:}}; done\n"
                ),
            };
            let script = format!("#!{shell}\n{}{leave}exec {quoted} \"$@\"\n", exports.concat());
            fs::create_dir_all(&scripts)?;
            disk::write_atomically(&scripts.join(name), script.as_bytes(), 0o755)?;
        }
        folders.extend(scripts.exists().then(|| seen.into()));
        folders.push(folder);
    }
    join_paths(folders).map_err(io::Error::other)
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0)
}

/// A shim is a script, or a link to its manager's program.
fn is_runtime(program: &Path, name: &str) -> bool {
    let real = program.canonicalize().unwrap_or_default();
    let mut magic = [0; 4];
    real.file_name().is_some_and(|real| real.as_encoded_bytes().starts_with(name.as_bytes()))
        && File::open(real).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"\x7fELF"
}
