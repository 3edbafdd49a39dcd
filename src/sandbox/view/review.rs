//! Looks over the project once the sandbox has gone: saves which branch tracks which, disarms the
//! git folders that the command made, and tells the person what they should read before it runs.

use std::{
    collections::BTreeSet,
    fs::{self, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use super::{
    View,
    dotenv::SKIPPED,
    entries,
    host_git::{HostGit, Setting},
    project::{git_folder_of, path_in, shared_folder_of},
    survey::{Survey, submodules_of, worktrees_of},
};
use crate::terminal::Printable;

/// What `git init`, `clone`, `submodule` and `worktree` write. None of it names a program.
const HARMLESS: &[&str] = &[
    "branch.*.merge",
    "branch.*.remote",
    "branch.*.vscode-merge-base",
    "core.bare",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.precomposeunicode",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "extensions.objectformat",
    "extensions.refstorage",
    "extensions.relativeworktrees",
    "extensions.worktreeconfig",
    "lfs.repositoryformatversion",
    "remote.*.fetch",
    "remote.*.mirror",
    "remote.*.partialclonefilter",
    "remote.*.promisor",
    "remote.*.tagopt",
    "remote.*.url",
    "submodule.*.active",
    "submodule.*.url",
    "submodule.active",
    "user.email",
    "user.name",
];
/// `git rebase --continue` runs the `exec` lines of this file in a git folder.
const REBASE_STEPS: &str = "rebase-merge/git-rebase-todo";

pub struct Review {
    pub(super) view: View,
    pub(super) git: HostGit,
    pub(super) began: SystemTime,
    pub(super) before: Survey,
    /// The git folders whose settings and hooks the command could not change.
    pub(super) covered: BTreeSet<PathBuf>,
    pub(super) copies: Vec<SettingsCopy>,
}

pub struct SettingsCopy {
    pub real: PathBuf,
    pub at_start: PathBuf,
    /// The one that the command could change.
    pub copy: PathBuf,
}

impl Review {
    /// Gives the warnings, which are safe to print.
    pub fn finish(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for copy in &self.copies {
            if let Err(error) = self.save_tracking(copy, &mut warnings) {
                let file = self.name(&copy.real);
                warnings.push(format!("the sandbox's changes to {file} were not kept: {error}"));
            }
        }

        let after = Survey::whole(&self.view);
        let is_dependency = |file: &Path| {
            let inside = file.strip_prefix(&self.view.working).unwrap_or(file);
            inside.iter().any(|part| SKIPPED.iter().any(|name| part == *name))
        };
        let files = after.run_unasked.iter().filter(|file| !is_dependency(file));
        let files = files
            .filter(|file| self.is_new(file, &self.before.run_unasked) || self.is_changed(file));
        let mut changed: Vec<_> = files.cloned().collect();

        let mut folders = Vec::from_iter(self.covered.iter().map(|folder| (folder.clone(), false)));
        for tree in &after.work_trees {
            let (entry, folder) = (tree.join(".git"), git_folder_of(tree));
            let is_unknown = !self.before.work_trees.contains(tree);
            let was_made = self.is_new(tree, &self.before.work_trees)
                || ((is_unknown || entry.is_symlink()) && self.is_changed(&entry));
            // A new worktree of a covered repository runs nothing of the sandbox's.
            let shared = folder.as_deref().and_then(shared_folder_of);
            if was_made && !shared.is_some_and(|shared| self.covered.contains(shared)) {
                changed.push(entry);
            }
            folders
                .extend(folder.map(|folder| (folder, self.is_new(tree, &self.before.work_trees))));
        }
        folders
            .extend(after.bare.iter().map(|it| (it.clone(), self.is_new(it, &self.before.bare))));
        for (folder, is_new) in self.with_inner(folders) {
            warnings.extend(self.stranded_work(&folder));
            changed.extend(Some(folder.join(REBASE_STEPS)).filter(|file| self.is_changed(file)));
            if !self.covered.contains(&folder) {
                warnings.extend(self.disarm(&folder, is_new));
            }
        }

        if !changed.is_empty() {
            let names: Vec<_> = changed.iter().map(|path| self.name(path)).collect();
            warnings.push(format!(
                "these changed, and other programs run what they say without asking. Read them \
                 before you open the project outside the sandbox:\n  {}",
                names.join("\n  ")
            ));
        }
        warnings
    }

    /// Adds the git folders of worktrees and submodules, and keeps those that could be written.
    /// Each comes with whether all that is in it is new.
    fn with_inner(&self, mut waiting: Vec<(PathBuf, bool)>) -> Vec<(PathBuf, bool)> {
        let mut found = Vec::new();
        let mut seen = BTreeSet::new();
        while let Some((folder, is_new)) = waiting.pop() {
            let folder = self.view.follow(&folder).end;
            let is_open = self.view.is_sandboxes(&folder) && self.view.hidden_by(&folder).is_none();
            if is_open && folder.is_dir() && seen.insert((folder.clone(), is_new)) {
                let inner = worktrees_of(&folder).into_iter().chain(submodules_of(&folder));
                let are_new = is_new || self.covered.contains(&folder);
                waiting.extend(inner.map(|inner| (inner, are_new)));
                waiting.extend(shared_folder_of(&folder).map(|shared| (shared.to_owned(), is_new)));
                found.push((folder, is_new));
            }
        }
        found.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
        found.dedup_by(|a, b| a.0 == b.0);
        found
    }

    /// Makes in the real settings those of the command's changes that only say what is tracked.
    fn save_tracking(&self, file: &SettingsCopy, warnings: &mut Vec<String>) -> io::Result<()> {
        let text = |path| super::read(path).unwrap_or_default();
        if text(&file.copy) == text(&file.at_start) && text(&file.real) == text(&file.at_start) {
            return Ok(());
        }
        let at_start = self.git.in_file(&file.at_start)?;
        let real = if file.real.exists() { self.git.in_file(&file.real)? } else { Vec::new() };
        let is_added = |setting: &&Setting| !at_start.iter().any(|old| old.is_same(setting));
        let name = self.name(&file.real);
        // While the host replaces the file, there is a moment in which it has no cover.
        let outside = real.iter().filter(is_added).filter(|it| !self.is_harmless(it));
        if let Some(keys) = keys_of(outside) {
            warnings.push(format!("{name} gained {keys} during the run. Check that this was you"));
        }

        let at_end = self.git.in_file(&file.copy)?;
        let has = |all: &[Setting], key: &str| all.iter().any(|setting| setting.key == key);
        let (kept, dropped): (Vec<_>, Vec<_>) =
            at_end.iter().filter(is_added).partition(|setting| match &*setting.kind() {
                "branch.*.merge" | "submodule.*.active" => true,
                // It can be a URL too, to which the person's next push would go.
                "branch.*.remote" => {
                    setting.value == "." || has(&real, &format!("remote.{}.url", setting.value))
                }
                "submodule.*.url" => !has(&real, &setting.key),
                _ => false,
            });
        for setting in kept {
            self.git.change(&file.real, "--replace-all", &[&setting.key, &setting.value])?;
        }
        let of_branches = at_start.iter().filter(|old| old.key.starts_with("branch."));
        let gone = of_branches.map(|old| &old.key).filter(|it| !has(&at_end, it) && has(&real, it));
        for key in BTreeSet::from_iter(gone) {
            self.git.change(&file.real, "--unset-all", &[key])?;
        }
        if let Some(keys) = keys_of(dropped.into_iter()) {
            warnings.push(format!(
                "the sandbox's changes to {name} were not kept: {keys}. Set those that you want \
                 with `git config`"
            ));
        }
        Ok(())
    }

    /// Moves aside whatever in a git folder could have the host's git run a program.
    fn disarm(&self, folder: &Path, is_new: bool) -> Option<String> {
        let is_fresh =
            |path: &Path| (is_new && path.symlink_metadata().is_ok()) || self.is_changed(path);
        let (mut armed, mut harmless) = (Vec::new(), Vec::new());
        for name in
            ["config", "config.worktree"].into_iter().filter(|it| is_fresh(&folder.join(it)))
        {
            let settings = self.git.in_file(&folder.join(name));
            if !settings.as_ref().is_ok_and(|all| all.iter().all(|it| self.is_harmless(it))) {
                armed.push(name);
                harmless.extend(settings.into_iter().flatten().filter(|it| self.is_harmless(it)));
            }
        }
        let hooks = folder.join("hooks");
        let is_hook = |file: PathBuf| file.extension().is_none() && is_fresh(&file);
        let is_opaque = hooks.is_symlink() || hooks.read_dir().is_err();
        if (is_opaque && is_fresh(&hooks)) || entries(&hooks).iter().any(|it| is_hook(it.path())) {
            armed.push("hooks");
        }
        let shared = folder.join("commondir");
        let is_own = path_in(&shared, "").is_some_and(|shared| shared == folder);
        if is_fresh(&shared) && !is_own && shared_folder_of(folder).is_none() {
            armed.push("commondir");
        }
        if armed.is_empty() {
            return None;
        }

        let move_aside = || {
            fs::set_permissions(folder, Permissions::from_mode(folder.metadata()?.mode() | 0o700))?;
            let aside = tempfile::Builder::new().prefix("untrusted-").tempdir_in(folder)?.keep();
            armed.iter().try_for_each(|name| fs::rename(folder.join(name), aside.join(name)))?;
            for Setting { file, key, value, .. } in &harmless {
                self.git.change(file, "--add", &[key, value])?;
            }
            io::Result::Ok(self.name(&aside))
        };
        let planted = format!("the sandbox wrote {} in {}", armed.join(" and "), self.name(folder));
        Some(match move_aside() {
            Ok(aside) => {
                format!("{planted}, by which your git could run a program. Moved to {aside}")
            }
            Err(error) => {
                format!("{planted}, which cannot be moved ({error}). Do not run git there")
            }
        })
    }

    /// Speaks of a worktree that the command made where the host does not have it.
    fn stranded_work(&self, linked: &Path) -> Option<String> {
        let record = Some(linked.join("gitdir")).filter(|file| self.is_changed(file))?;
        let entry = path_in(&record, "").filter(|entry| !entry.exists())?;
        let tree = entry.parent()?;
        let in_home = self.view.private_home().and_then(|home| {
            Some(home.folder.join(tree.strip_prefix(&home.at).ok()?)).filter(|kept| kept.exists())
        });
        let head = super::read(&linked.join("HEAD"))?;
        let head = String::from_utf8_lossy(&head);
        let head = Printable(head.trim().trim_start_matches("ref: refs/heads/"));
        let tree = self.name(tree);
        Some(match in_home {
            Some(kept) => format!(
                "the worktree {tree} is in the private home, so your git does not see its files. \
                 They are in {}, and its commits are on {head}",
                self.name(&kept)
            ),
            None => format!(
                "the worktree {tree} was in a temporary folder, which is gone with any work that \
                 was not committed. Its commits are on {head}; `git worktree prune` forgets it"
            ),
        })
    }

    fn is_harmless(&self, setting: &Setting) -> bool {
        // A checkout writes wherever this leads.
        let tree = || self.view.follow(&setting.file.with_file_name(&setting.value)).end;
        HARMLESS.contains(&&*setting.kind())
            || (setting.key == "core.worktree" && self.view.is_sandboxes(&tree()))
    }

    /// A file that came with a renamed folder keeps its times, but was not found at the start.
    fn is_new(&self, path: &Path, known: &BTreeSet<PathBuf>) -> bool {
        !known.contains(path) && self.before.has_searched(path)
    }

    /// By the time of the last change of status, which no program can set.
    fn is_changed(&self, path: &Path) -> bool {
        let is_recent = |found: Metadata| {
            let time = Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32);
            SystemTime::UNIX_EPOCH + time >= self.began
        };
        [path.symlink_metadata(), path.metadata()].into_iter().flatten().any(is_recent)
    }

    fn name(&self, path: &Path) -> String {
        let short = path.strip_prefix(&self.view.working).ok().filter(|it| *it != Path::new(""));
        Printable(&short.unwrap_or(path).to_string_lossy()).to_string()
    }
}

fn keys_of<'a>(settings: impl Iterator<Item = &'a Setting>) -> Option<String> {
    let keys = Vec::from_iter(BTreeSet::from_iter(settings.map(|setting| setting.key.as_str())));
    (!keys.is_empty()).then(|| Printable(&keys.join(", ")).to_string())
}
