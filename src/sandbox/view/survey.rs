//! Finds, in a project, the repositories and the files that other programs run unasked.

use std::{
    collections::{BTreeSet, VecDeque},
    path::{Path, PathBuf},
};

use super::{View, dotenv::SKIPPED, entries};

/// An editor, a shell, a git hook or an agent runs what these say, once the project is opened.
const RUN_UNASKED: &[&str] = &[
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/config.toml",
    ".codex/hooks.json",
    ".crush.json",
    ".cursor/hooks.json",
    ".cursor/mcp.json",
    ".devcontainer.json",
    ".dir-locals.el",
    ".envrc",
    ".exrc",
    ".gemini/settings.json",
    ".lefthook.yml",
    ".mcp.json",
    ".mise.local.toml",
    ".mise.toml",
    ".nvim.lua",
    ".pre-commit-config.yaml",
    ".vscode/mcp.json",
    ".vscode/settings.json",
    ".vscode/tasks.json",
    ".zed/settings.json",
    ".zed/tasks.json",
    "crush.json",
    "lefthook-local.yml",
    "lefthook.yml",
    "mise.local.toml",
    "mise.toml",
    "opencode.json",
    "opencode.jsonc",
];
/// The same holds for each file in these folders.
const FOLDERS_RUN_UNASKED: &[&str] = &[
    ".claude/hooks",
    ".devcontainer",
    ".gemini/hooks",
    ".githooks",
    ".husky",
    ".idea/runConfigurations",
    ".opencode/plugin",
    ".opencode/plugins",
];

#[derive(Default)]
pub struct Survey {
    /// The folders that have a `.git`.
    pub work_trees: BTreeSet<PathBuf>,
    /// The folders that git would take for a bare repository.
    pub bare: BTreeSet<PathBuf>,
    /// With the folders that cannot be listed, and so could hold anything.
    pub run_unasked: BTreeSet<PathBuf>,
    /// The folders that were found and not searched.
    pub left_out: BTreeSet<PathBuf>,
}

impl Survey {
    /// Keeps the start quick: it searches only the nearest folders, and no dependencies.
    pub fn quick(view: &View) -> Self {
        Self::take(view, 1000, SKIPPED)
    }

    pub fn whole(view: &View) -> Self {
        Self::take(view, usize::MAX, &[])
    }

    pub fn has_searched(&self, path: &Path) -> bool {
        !path.ancestors().any(|folder| self.left_out.contains(folder))
    }

    fn take(view: &View, most: usize, skipped: &[&str]) -> Self {
        let is_project = |root: &&PathBuf| {
            root.starts_with(&view.working) || root.join(".git").symlink_metadata().is_ok()
        };
        let roots = view.boundary.writable.iter().filter(is_project);
        let roots = roots.chain([&view.working]).filter(|root| !root.ends_with(".git"));
        let roots: BTreeSet<_> = roots.filter(|it| it.is_dir() && view.may_write(it)).collect();
        let mut waiting: VecDeque<_> = roots.into_iter().cloned().collect();
        let mut survey = Self::default();
        for _ in 0..most {
            let Some(folder) = waiting.pop_front() else { break };
            if view.hidden.contains(&folder) {
                continue;
            }
            for inner in survey.search(&folder) {
                match skipped.iter().any(|name| inner.ends_with(name)) {
                    true => _ = survey.left_out.insert(inner),
                    false => waiting.push_back(inner),
                }
            }
        }
        survey.left_out.extend(waiting);
        survey
    }

    /// Notes what the folder holds, and gives the folders in it.
    fn search(&mut self, folder: &Path) -> Vec<PathBuf> {
        let Ok(listing) = folder.read_dir() else {
            self.run_unasked.insert(folder.to_owned());
            return Vec::new();
        };
        let mut folders = Vec::new();
        for entry in listing.flatten() {
            let name = entry.file_name();
            if name == ".git" {
                self.work_trees.insert(folder.to_owned());
                continue;
            }
            if name == "HEAD" && ["objects", "commondir"].iter().any(|it| folder.join(it).exists())
            {
                self.bare.insert(folder.to_owned());
            }
            // By name from here, so that a link in the place of `.vscode` hides nothing.
            let name = name.to_string_lossy();
            let starts_here = |known: &&&str| {
                known
                    .strip_prefix(&*name)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            };
            let files = RUN_UNASKED.iter().filter(starts_here).map(|known| folder.join(known));
            let inner = FOLDERS_RUN_UNASKED.iter().filter(starts_here);
            let inner = inner.flat_map(|known| entries(&folder.join(known))).map(|it| it.path());
            self.run_unasked.extend(files.chain(inner).filter(|file| file.is_file()));
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(entry.path());
            }
        }
        folders
    }
}

/// The git folders of a repository's linked worktrees.
pub fn worktrees_of(git: &Path) -> Vec<PathBuf> {
    folders_in(&git.join("worktrees"))
}

/// The git folders of a repository's submodules, whose names can have slashes.
pub fn submodules_of(git: &Path) -> Vec<PathBuf> {
    let (mut waiting, mut found) = (folders_in(&git.join("modules")), Vec::new());
    while let Some(folder) = waiting.pop() {
        if folder.is_symlink() || folder.join("HEAD").symlink_metadata().is_ok() {
            found.push(folder);
        } else {
            waiting.extend(folders_in(&folder));
        }
    }
    found
}

fn folders_in(folder: &Path) -> Vec<PathBuf> {
    entries(folder).iter().map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
}
