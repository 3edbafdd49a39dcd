//! Which project a working folder belongs to, and where its git folders are.
//!
//! An earlier sandbox may have written the project's `.git`. So a git folder elsewhere counts only
//! if it names this work tree in its turn.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use aws_lc_rs::digest::{SHA256, digest};

use super::{Trail, read, stores};
use crate::environment::Environment;

/// A repository with all its worktrees, or else one folder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Project {
    root: PathBuf,
    /// The top of the work tree that the working folder is in.
    pub(super) top: PathBuf,
    /// The git folder that the repository's worktrees share.
    pub(super) git: Option<PathBuf>,
}

impl Project {
    /// `working` is a real path. A repository of the whole home folder is no project.
    pub fn of(working: &Path, host: &Environment) -> Self {
        let home = stores::home(host).map(|home| Trail::follow(&home).end).unwrap_or_default();
        let mut folders = working.ancestors().take_while(|folder| !home.starts_with(folder));
        let top = folders.find(|folder| folder.join(".git").exists()).unwrap_or(working);
        let own = git_folder_of(top).filter(|own| own.starts_with(top) || leads_back(own, top));
        let main = own.as_deref().and_then(shared_folder_of);
        let root = match main {
            Some(main) if main.ends_with(".git") => main.parent().unwrap_or(main),
            main => main.unwrap_or(top),
        };
        Self { root: root.to_owned(), top: top.to_owned(), git: main.map(Path::to_owned).or(own) }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A file name that stands for this project alone, such as `app-3f2a9c1e5b7d8046a1c2e3f4`.
    pub fn key(&self) -> String {
        let name = self.root().file_name().unwrap_or_default().to_string_lossy();
        let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
        let hash = digest(&SHA256, self.root().as_os_str().as_bytes());
        format!("{name}-{}", hex::encode(&hash.as_ref()[..12]))
    }
}

/// Where a work tree's `.git` leads, be it a folder, a link or a file.
pub(super) fn git_folder_of(top: &Path) -> Option<PathBuf> {
    let entry = top.join(".git");
    let folder = if entry.is_dir() { entry } else { path_in(&entry, "gitdir:")? };
    folder.canonicalize().ok()
}

/// The repository's git folder, if `own` is that of a linked worktree.
pub(super) fn shared_folder_of(own: &Path) -> Option<&Path> {
    let shared = own.parent().filter(|all| all.ends_with("worktrees"))?.parent()?;
    (path_in(&own.join("commondir"), "")? == shared).then_some(shared)
}

/// The real path that one of git's one-line files names, after `label`.
pub(super) fn path_in(file: &Path, label: &str) -> Option<PathBuf> {
    let text = read(file)?;
    let named = OsStr::from_bytes(text.strip_prefix(label.as_bytes())?.trim_ascii());
    Some(Trail::follow(&file.parent()?.join(named)).end)
}

/// A linked worktree's git folder names it in `gitdir`, and a submodule's in `core.worktree`.
fn leads_back(own: &Path, top: &Path) -> bool {
    let settings = read(&own.join("config")).unwrap_or_default();
    let settings = String::from_utf8_lossy(&settings);
    let mut named = settings.lines().filter_map(|line| line.trim().strip_prefix("worktree = "));
    path_in(&own.join("gitdir"), "") == Some(top.join(".git"))
        || named.any(|tree| Trail::follow(&own.join(tree.trim_matches('"'))).end == top)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn worktrees_share_a_project_and_a_forged_pointer_joins_none() {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        for (name, text) in [
            (".git/HEAD", ""),
            ("plain/file", ""),
            ("app/src/file", ""),
            ("app/.git/worktrees/topic/commondir", "../..\n"),
            ("app/.git/worktrees/topic/gitdir", "../../../../topic/.git\n"),
            ("topic/.git", "gitdir: ../app/.git/worktrees/topic\n"),
            ("forged/.git", "gitdir: ../app/.git/worktrees/topic\n"),
        ] {
            fs::create_dir_all(home.join(name).parent().unwrap()).unwrap();
            fs::write(home.join(name), text).unwrap();
        }
        let host = Environment::from([("HOME".into(), home.clone().into())]);
        let of = |name| Project::of(&home.join(name), &host);
        for (working, root) in
            [("plain", "plain"), ("app/src", "app"), ("topic", "app"), ("forged", "forged")]
        {
            assert_eq!(of(working).root(), home.join(root), "{working}");
        }
        assert_eq!(of("topic").key(), of("app").key());
        assert_eq!((of("topic").git, of("forged").git), (Some(home.join("app/.git")), None));
    }
}
