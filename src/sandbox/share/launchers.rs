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
    let exports = trust::VARIABLES.map(|name| format!("export {name}=\"${{{name}-{bundle}}}\"\n"));

    let (mut waiting, mut folders) = (BTreeSet::from(RUNTIMES), Vec::new());
    for (position, folder) in split_paths(path).enumerate() {
        let own = format!("launch/{position}");
        for name in waiting.extract_if(.., |name| folder.join(name).is_file()) {
            let program = folder.join(name);
            let quoted = program.to_str().and_then(|program| shlex::try_quote(program).ok());
            if let Some(quoted) = quoted.filter(|_| is_runtime(&program, name)) {
                let script = format!("#!{shell}\n{}exec {quoted} \"$@\"\n", exports.concat());
                let scripts = share.folder.join(&own);
                fs::create_dir_all(&scripts)?;
                disk::write_atomically(&scripts.join(name), script.as_bytes(), 0o755)?;
            }
        }
        folders.extend(share.folder.join(&own).exists().then(|| share.seen_as.join(&own)));
        folders.push(folder);
    }
    join_paths(folders).map_err(io::Error::other)
}

/// A version manager's shim is not one. It can search `PATH` in its turn, and would find the script.
fn is_runtime(program: &Path, name: &str) -> bool {
    let real = program.canonicalize().unwrap_or_default();
    let mut magic = [0; 4];
    program.is_absolute()
        && real.file_name().is_some_and(|real| real.as_encoded_bytes().starts_with(name.as_bytes()))
        && File::open(real).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"\x7fELF"
}
