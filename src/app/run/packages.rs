//! The part of `-p packages` that only `run` can do: settings that are files.

use std::io;

use crate::{
    disk,
    sandbox::{Job, share::Share},
    source::packages::Packages,
};

pub fn give_settings(packages: &Packages, share: &Share, job: &mut Job) -> io::Result<()> {
    for (file, text) in &packages.files {
        disk::write_atomically(&share.folder.join(&file.name), text.as_bytes(), disk::PUBLIC)?;
        // npm reads a name in any case.
        job.variables.inherited.retain(|name, _| !name.eq_ignore_ascii_case(&file.variable));
        let path = share.seen_as.join(&file.name).into_os_string();
        job.variables.given.entry(file.variable.clone().into()).or_insert(path);
    }
    Ok(())
}
