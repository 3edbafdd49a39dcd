//! What the command sees of the host: what is hidden, replaced, read-only and reachable. It is one
//! plain value, worked out before the start, and every kind of confinement only enforces it.

mod agents;
mod boundary;
mod copies;
mod dotenv;
mod home;
mod host_git;
mod project;
mod repositories;
mod review;
mod settings;
mod shells;
mod ssh;
mod stores;
mod survey;
mod toolchains;
mod trail;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs::{DirEntry, File, Metadata},
    io::Read,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

pub use self::{
    agents::Lent, boundary::FileOptions, copies::Copier, home::PrivateHome, project::Project,
    review::Review,
};
pub(super) use self::{home::make_place, stores::blank_for, trail::Trail};
use super::Error;
use crate::environment::Environment;

/// The paths as the policy and the flags name them.
#[derive(Default)]
pub struct Named {
    pub secret_files: Vec<PathBuf>,
    /// standin's own folders and logs.
    pub state: Vec<PathBuf>,
    /// The policy's files, and the programs that are trusted with secrets.
    pub read_only: Vec<PathBuf>,
    pub hide: Vec<PathBuf>,
    pub show: Vec<PathBuf>,
    pub forward: Vec<u16>,
    pub lacks_mounts: bool,
}

/// Absolute paths with no symbolic link on the way. Where one is inside another, the longer decides.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct View {
    pub(super) working: PathBuf,
    /// What the command looks for by name: the person's home folder, and those on their `PATH`.
    pub(super) needed: Vec<PathBuf>,
    /// These need not exist.
    pub(super) hidden: BTreeSet<PathBuf>,
    /// The part of `hidden` that the policy's secrets are read from.
    pub(super) secret_files: BTreeSet<PathBuf>,
    /// These need not exist either. One that is also hidden stays so where it cannot be replaced.
    pub(super) replaced: BTreeMap<PathBuf, Replacement>,
    pub(super) shown: BTreeSet<PathBuf>,
    /// The part of `hidden` that the flags and the policy name. No copy may show any of it.
    pub(super) as_named: BTreeSet<PathBuf>,
    pub(super) read_only: BTreeSet<PathBuf>,
    /// The symbolic links that lead to the hidden and read-only paths. Replacing one would change
    /// what standin reads next.
    pub(super) links: BTreeSet<PathBuf>,
    pub(super) boundary: boundary::Boundary,
    /// Whether the confinement can only allow and refuse paths, and never show one in another's place.
    pub(super) lacks_mounts: bool,
    /// The ports of the host's loopback that are the sandbox's too from its start.
    pub(super) forwarded: BTreeSet<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replacement {
    /// A file or folder of standin's, which lasts as long as the run.
    pub with: PathBuf,
    pub writes: Writes,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Writes {
    Refused,
    /// They change the replacement, and never the host's own.
    Private,
}

impl View {
    /// `working` is the working folder's real path.
    pub fn resolve(named: &Named, working: PathBuf, host: &Environment) -> Result<Self, Error> {
        let lists = ["HOME", "PATH"].into_iter().filter_map(|name| host.get(OsStr::new(name)));
        let needed = lists.flat_map(std::env::split_paths).filter(|folder| folder.is_absolute());
        let mut view = Self { working, needed: needed.collect(), ..Self::default() };
        view.lacks_mounts = named.lacks_mounts;
        view.forwarded.extend(&named.forward);
        for path in &named.show {
            view.shown.insert(view.existing("--show", path)?.end);
        }
        for store in stores::all(host) {
            let trail = view.follow(&store);
            if !view.shown.contains(&trail.end) {
                view.hide(trail);
            }
        }
        for path in &named.hide {
            let trail = view.existing("--hide", path)?;
            view.as_named.insert(trail.end.clone());
            view.hide(trail);
        }
        for path in named.state.iter().chain(&named.secret_files) {
            let trail = view.follow(path);
            if let Some(shown) = view.shown.iter().find(|shown| shown.starts_with(&trail.end)) {
                return Err(Error::SecretShown(shown.clone()));
            }
            view.as_named.insert(trail.end.clone());
            view.hide(trail);
        }
        for path in &named.secret_files {
            let file = view.follow(path).end;
            match file.metadata().ok().filter(Metadata::is_file) {
                Some(found) if found.nlink() > 1 => return Err(Error::HardLinked(file)),
                Some(found) if is_standard_input(&found) => return Err(Error::SecretInput(file)),
                _ => view.secret_files.extend(view.hidden.get(&file).cloned()),
            }
        }
        for path in &named.read_only {
            let trail = view.follow(path);
            view.links.extend(trail.links);
            view.read_only.insert(trail.end);
        }
        match view.hidden_by(&view.working) {
            Some(folder) => Err(Error::WorkingFolderHidden(folder.to_owned())),
            None => Ok(view),
        }
    }

    /// Shows the file or folder `with` in the place of `at`, whether or not the host has one there,
    /// if the folder around it is in sight.
    pub fn replace(&mut self, at: &Path, with: PathBuf, writes: Writes) {
        self.replaced.insert(self.follow(at).end, Replacement { with, writes });
    }

    /// Whether a container, which has only the working folder and what is shown, has this path.
    pub fn is_in_container(&self, path: &Path) -> bool {
        let mut mounted = self.shown.iter().chain([&self.working]).chain(self.boundary.paths());
        mounted.any(|folder| path.starts_with(folder))
    }

    /// The hidden path that covers this one, unless a shown path comes between them.
    pub(super) fn hidden_by<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let decides = |path: &&Path| self.hidden.contains(*path) || self.shown.contains(*path);
        let hidden = path.ancestors().find(decides).filter(|path| self.hidden.contains(*path));
        hidden.or_else(|| self.concealed_by(path))
    }

    /// The folders and links that must keep their names. If one were moved, the next run would
    /// read another policy, or look for a secret where it no longer is and leave it in sight.
    pub(super) fn pinned(&self) -> BTreeSet<&Path> {
        let guarded = self.hidden.iter().chain(&self.read_only).filter(|path| path.exists());
        let folders = guarded.filter_map(|path| path.parent());
        let ends =
            folders.chain(self.links.iter().chain(&self.boundary.pinned).map(PathBuf::as_path));
        // A path such as /dev/stdin leads through /proc, where nothing can be renamed.
        let is_movable = |path: &&Path| path.parent().is_some() && !path.starts_with("/proc");
        ends.flat_map(Path::ancestors).filter(is_movable).collect()
    }

    fn follow(&self, path: &Path) -> Trail {
        Trail::follow(&self.working.join(path))
    }

    fn existing(&self, flag: &'static str, path: &Path) -> Result<Trail, Error> {
        let trail = Some(self.follow(path)).filter(|trail| trail.end.exists());
        trail.ok_or_else(|| Error::NoSuchPath { flag, path: path.to_owned() })
    }

    fn hide(&mut self, trail: Trail) {
        // Neither is a file: /dev/null says that there is none, and a pipe's name leads into /proc.
        if trail.end != Path::new("/dev/null") && !trail.end.starts_with("/proc") {
            self.links.extend(trail.links);
            self.hidden.insert(trail.end);
        }
    }
}

fn is_standard_input(file: &Metadata) -> bool {
    let input = std::io::stdin()
        .as_fd()
        .try_clone_to_owned()
        .and_then(|input| File::from(input).metadata());
    input.is_ok_and(|input| (input.dev(), input.ino()) == (file.dev(), file.ino()))
}

/// A larger file is not searched. If it is a history, it is hidden.
const MAX_FILE: u64 = 64 << 20;

/// An ordinary file's contents. Opening anything else, such as a pipe, could block.
fn read(path: &Path) -> Option<Zeroizing<Vec<u8>>> {
    let found = path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_FILE)?;
    let mut text = Zeroizing::new(Vec::with_capacity(found.len() as usize));
    File::open(path).ok()?.take(MAX_FILE).read_to_end(&mut text).ok()?;
    Some(text)
}

/// What a folder holds, in order, or nothing if it cannot be read.
fn entries(folder: &Path) -> Vec<DirEntry> {
    let mut entries: Vec<_> = folder.read_dir().into_iter().flatten().flatten().collect();
    entries.sort_by_cached_key(DirEntry::file_name);
    entries
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn resolve(named: impl FnOnce(&Path) -> Named) -> (PathBuf, Result<View, Error>) {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        for name in [".aws", ".ssh", "project", "state/run"] {
            fs::create_dir_all(home.join(name)).unwrap();
        }
        for name in [".ssh/config", "key"] {
            fs::write(home.join(name), "").unwrap();
        }
        let host = Environment::from([("HOME".into(), home.clone().into())]);
        let view = View::resolve(&named(&home), home.join("project"), &host);
        (home, view)
    }

    #[test]
    fn show_lifts_a_store_or_a_part_of_one() {
        let show = vec!["../.aws".into(), "../.ssh/config".into()];
        let (home, view) = resolve(|_| Named { show, ..Named::default() });
        let view = view.unwrap();
        let is_hidden = |name| view.hidden_by(&home.join(name)).is_some();
        assert!(is_hidden(".ssh/id_ed25519") && is_hidden(".netrc"));
        assert!(!is_hidden(".aws/credentials") && !is_hidden(".ssh/config"));
    }

    #[test]
    fn show_never_lifts_a_secret_of_the_policy_or_the_state() {
        for shown in ["key", "state", "state/run"] {
            let (_, view) = resolve(|home| Named {
                secret_files: vec![home.join("key")],
                state: vec![home.join("state")],
                show: vec![home.join(shown)],
                ..Named::default()
            });
            assert!(matches!(view, Err(Error::SecretShown(_))), "{shown}");
        }
    }

    #[test]
    fn what_cannot_be_hidden_is_an_error() {
        let (_, view) = resolve(|home| {
            fs::hard_link(home.join("key"), home.join("project/twin")).unwrap();
            Named { secret_files: vec![home.join("key")], ..Named::default() }
        });
        assert!(matches!(view, Err(Error::HardLinked(_))));

        let (_, view) = resolve(|_| Named { hide: vec!["typo".into()], ..Named::default() });
        assert!(matches!(view, Err(Error::NoSuchPath { flag: "--hide", .. })));

        let (_, view) = resolve(|_| Named { hide: vec!["..".into()], ..Named::default() });
        assert!(matches!(view, Err(Error::WorkingFolderHidden(_))));
    }
}
