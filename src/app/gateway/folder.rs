//! Which files of the folder are tenants.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{source, terminal::Printable};

/// Each tenant's file, or what is wrong with its name.
pub type Listing = BTreeMap<Arc<str>, Result<PathBuf, String>>;

pub fn list(folder: &Path) -> io::Result<Listing> {
    let mut listing = Listing::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        // A ConfigMap's link dangles for a moment after its file has gone.
        let Some(name) = source::tenant::name(&path).filter(|_| path.try_exists().unwrap_or(true))
        else {
            continue;
        };
        let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let name: Arc<str> = Printable(&name).to_string().into();
        let file = if !is_plain {
            Err("a tenant's name has only letters, digits, `-`, `_` and `.`: rename its file"
                .into())
        } else if listing.contains_key(&name) {
            Err(format!("two files in {} have this name: keep one", folder.display()))
        } else {
            Ok(path)
        };
        listing.insert(name, file);
    }
    Ok(listing)
}
