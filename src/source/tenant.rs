//! Reads the file of a gateway's tenant. It may include built-in policies and the parts beside it,
//! and no other file: a problem quotes what it finds, and that could be a key.

use std::{
    ffi::OsStr,
    path::{Component, Path},
};

use super::{Document, Loader, MAX_FILE_SIZE, Place, packages};
use crate::{compat::clearance, disk};

/// The tenant that a file in the tenants' folder stands for. `_NAME.yaml` is a part to include.
pub fn name(file: &Path) -> Option<String> {
    let extension = file.extension().and_then(OsStr::to_str)?.to_ascii_lowercase();
    let name = file.file_stem()?.to_string_lossy().into_owned();
    (matches!(&*extension, "yaml" | "yml") && !name.starts_with(['.', '_'])).then_some(name)
}

impl Loader<'_> {
    pub(super) fn add_tenant(&mut self, file: &Path) {
        let shown = file.display().to_string();
        let text = match file.is_file() {
            true => disk::read_text(file, MAX_FILE_SIZE).map_err(|error| error.to_string()),
            false => Err("it is not a file".to_owned()),
        };
        let text =
            text.map_err(|why| Place::option(&shown).error(format!("cannot read it: {why}")));
        if let Some(text) = self.keep(text) {
            self.tenants = file.parent().map(Path::to_owned);
            self.read(Document::new(&shown, &text), file.parent(), false);
        }
        for name in [packages::NAME, clearance::NAME] {
            if self.seen.remove(name).is_some() {
                let message = format!(
                    "`{name}` reads the gateway's own settings, so no tenant can have it: list the hosts under `allow`"
                );
                self.draft.problems.error(&Place::option(&shown), message);
            }
        }
    }

    pub(super) fn check_reach(&self, path: &Path) -> Result<(), String> {
        let Some(folder) = &self.tenants else { return Ok(()) };
        let is_plain = |part: Component| matches!(part, Component::Normal(it) if !it.as_encoded_bytes().starts_with(b"."));
        let is_inside = path.strip_prefix(folder).is_ok_and(|rest| rest.components().all(is_plain));
        let is_tenant = path.parent() == Some(folder) && name(path).is_some();
        let is_special = path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir());
        match is_inside && !is_tenant && !is_special && path != folder {
            true => Ok(()),
            false => Err(format!(
                "a tenant can include only built-in policies, and files in {} that are not tenants: move it there, as _NAME.yaml or in a folder",
                folder.display()
            )),
        }
    }
}
