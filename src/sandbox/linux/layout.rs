//! Works out how the sandbox's file system differs from the host's. It mounts nothing.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use crate::sandbox::{
    Error,
    view::{Replacement, Trail, View},
};

/// Where the host keeps its sockets, terminals and disks. The sandbox gets empty ones, and cannot
/// do without its own copy of the first two.
const PRIVATE: [&str; 4] = ["/dev", "/run", "/tmp", "/var/tmp"];
const DEVICES: [&str; 6] =
    ["/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero"];
/// Each neighbour of a secret file costs a mount.
const MAX_NEIGHBOURS: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Layer {
    /// An empty, writable folder.
    Private,
    /// An empty, read-only file or folder.
    Hidden,
    Replaced(Replacement),
    /// A writable file or folder of standin's, where the host need have none.
    Added(PathBuf),
    /// The host's own, inside a private or hidden folder, or across the write boundary.
    Kept,
    /// A copy of the host's symbolic link, inside a private or hidden folder.
    Link(PathBuf),
}

/// Refuses the flags and working folders that a layout cannot honour.
pub fn check(view: &View) -> Result<(), Error> {
    if let Some(folder) = private_folders().take(2).find(|folder| view.shown.contains(folder)) {
        return Err(Error::PrivateShown(folder));
    }
    let is_working = |folder: &PathBuf| *folder == view.working && !view.shown.contains(folder);
    private_folders()
        .find(is_working)
        .map_or(Ok(()), |folder| Err(Error::WorkingFolderPrivate(folder)))
}

/// The layers, each after those around it.
pub fn layers(view: &View) -> Vec<(PathBuf, Layer)> {
    let mut wanted = BTreeMap::new();
    let trails =
        view.needed.iter().map(PathBuf::as_path).chain(DEVICES.map(Path::new)).map(Trail::follow);
    let kept = trails.flat_map(|trail| trail.links.into_iter().chain([trail.end]));
    let kept = kept.chain([view.working.clone()]).filter(|path| view.hidden_by(path).is_none());
    wanted.extend(kept.filter_map(keep));
    wanted.extend(view.boundary.paths().cloned().filter_map(keep));
    // The private home is put in its place last, when all that goes in it is ready.
    let home = view.private_home().map(|home| home.at.clone());
    wanted.extend(private_folders().chain(home.clone()).map(|folder| (folder, Layer::Private)));
    wanted.extend(view.shown.iter().cloned().filter_map(keep));

    let hidden = view.hidden.iter().filter(|path| path.exists());
    wanted.extend(hidden.map(|path| (path.clone(), Layer::Hidden)));

    // A mount on a file is lost when the host replaces the file, as key rotation does. A mount on
    // the folder holds, so that is covered instead, and the file's neighbours are put back.
    for folder in view.secret_files.iter().filter_map(|file| file.parent()) {
        let around = folder.ancestors().find_map(|outer| wanted.get(outer));
        if around.is_none_or(|outer| *outer == Layer::Kept)
            && let Some(entries) = dedicated_folder(folder, view)
        {
            let neighbours = entries.into_iter().filter(|entry| !view.hidden.contains(entry));
            wanted.extend(neighbours.filter_map(keep));
            wanted.insert(folder.to_owned(), Layer::Hidden);
        }
    }

    let replaced = view.replaced.iter();
    wanted.extend(replaced.map(|(path, with)| (path.clone(), Layer::Replaced(with.clone()))));
    let added = view.boundary.added.iter();
    wanted.extend(added.map(|(path, with)| (path.clone(), Layer::Added(with.clone()))));

    let mut layers: Vec<(PathBuf, Layer)> = Vec::new();
    for (path, layer) in wanted {
        let around = layers.iter().rfind(|(outer, _)| path.starts_with(outer));
        let in_sight = around.is_none_or(|(_, outer)| *outer == Layer::Kept);
        let outer = around.map_or(Path::new("/"), |(outer, _)| outer);
        let is_needed = match layer {
            Layer::Added(_) => true,
            Layer::Private if home.as_ref() == Some(&path) => true,
            Layer::Private | Layer::Hidden => in_sight,
            Layer::Kept => !in_sight || view.may_write(&path) != view.may_write(outer),
            Layer::Link(_) => !in_sight,
            Layer::Replaced(_) if home.as_deref() == Some(outer) => !view.hidden.contains(&path),
            // A copy must not bring into sight what would have been out of it.
            Layer::Replaced(_) => in_sight && path.exists(),
        };
        if is_needed {
            layers.push((path, layer));
        }
    }
    layers
}

pub fn is_private(path: &Path) -> bool {
    private_folders().any(|folder| path.starts_with(folder))
}

fn private_folders() -> impl Iterator<Item = PathBuf> {
    PRIVATE.into_iter().filter_map(|folder| Path::new(folder).canonicalize().ok())
}

fn keep(path: PathBuf) -> Option<(PathBuf, Layer)> {
    match path.read_link() {
        Ok(target) => Some((path, Layer::Link(target))),
        Err(_) => path.exists().then_some((path, Layer::Kept)),
    }
}

/// What a secret's folder holds, unless it is one in which the command must be able to make files.
fn dedicated_folder(folder: &Path, view: &View) -> Option<Vec<PathBuf>> {
    let others = view.hidden.difference(&view.secret_files).chain(&view.shown).chain(&view.needed);
    let others = others.chain(&view.boundary.writable);
    let is_shared = others.chain([&view.working]).any(|other| other.starts_with(folder))
        || folder.starts_with(&view.working)
        || folder.components().count() <= 2;
    if is_shared {
        return None;
    }
    let entries = folder.read_dir().ok()?.map(|entry| Some(entry.ok()?.path()));
    let entries: Vec<PathBuf> = entries.take(MAX_NEIGHBOURS + 1).collect::<Option<_>>()?;
    (entries.len() <= MAX_NEIGHBOURS).then_some(entries)
}
