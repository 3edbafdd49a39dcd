//! Keeps the command from planting what the host's git would run, while git works inside.
//!
//! A git folder stays writable, but each file in it that can name a program is covered:
//!
//! - `config` and `config.worktree` are seen as links to copies. Git follows such a link when it
//!   saves a setting, so `push -u` works. An engine cannot mount a link, so there they are read-only.
//! - The hooks' folder is a copy that ends with the run.
//! - `commondir` sends git to another folder for both. Where there is none, a stub that names the
//!   folder itself holds its place.
//!
//! macOS has no mounts, so there all three are read-only.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::{
    Copier, Project, Writes, blank_for, entries,
    host_git::{HostGit, Setting},
    project::{git_folder_of, path_in, shared_folder_of},
    read,
    review::{Review, SettingsCopy},
    stores,
    survey::{Survey, submodules_of, worktrees_of},
    toolchains::links_in,
};
use crate::sandbox::error::{Attempt, Error};

/// Where the command finds the copies of git's settings.
const SETTINGS_FOLDER: &str = "/run/standin-git";
/// All that a private home has of the person's git settings.
const IDENTITY: [&str; 2] = ["name", "email"];
/// Where the settings are read-only, these let `switch` and `push` do without saving any.
const WITHOUT_TRACKING: &str = "[branch]\n\tautoSetupMerge = false\n[push]\n\tdefault = current\n";

struct Coverer<'a, 'b> {
    copier: &'a mut Copier<'b>,
    /// Holds the copies of the settings. A container has none, nor has macOS.
    room: Option<PathBuf>,
    covered: BTreeSet<PathBuf>,
    copies: Vec<SettingsCopy>,
}

impl Copier<'_> {
    /// Furnishes the private home and guards the repositories, if there is a boundary. Gives what
    /// looks over the project after the run.
    pub fn furnish_boundary(
        &mut self,
        program: &OsStr,
        in_container: bool,
    ) -> Result<Option<Review>, Error> {
        if !self.view.boundary.is_set() {
            return Ok(None);
        }
        let began = SystemTime::now();
        let can_copy_settings = !in_container && !self.view.lacks_mounts;
        let project = Project::of(&self.view.working, self.host);
        let own = project.git.as_ref().and_then(|_| git_folder_of(&project.top));
        let git = HostGit::find(self.view, self.host);
        let settings = git.in_force(own.as_deref()).to("read git's settings")?;
        if let Some(home) = self.view.private_home() {
            let text = identity(&settings) + if can_copy_settings { "" } else { WITHOUT_TRACKING };
            home.seed(Path::new(".gitconfig"), text.as_bytes())?;
        }
        let mut room = None;
        if !in_container {
            self.show_toolchains(program)?;
        }
        if can_copy_settings {
            let folder = self.new_folder()?;
            self.view.boundary.added.insert(SETTINGS_FOLDER.into(), folder.clone());
            room = Some(folder);
        }

        let before = Survey::quick(self.view);
        let (covered, copies) = (BTreeSet::new(), Vec::new());
        let mut coverer = Coverer { copier: self, room, covered, copies };
        coverer.cover_named_by(&settings, &project.top)?;
        let personal: Vec<_> = settings.into_iter().filter(|setting| !setting.is_local).collect();
        for tree in before.work_trees.iter().chain([&project.top]) {
            let Some(folder) = git_folder_of(tree) else { continue };
            let shared = shared_folder_of(&folder).unwrap_or(&folder);
            coverer.cover_entry(tree)?;
            coverer.cover_git_folder(shared)?;
            if *tree != project.top {
                match may_name_files(&folder) || may_name_files(shared) {
                    true => {
                        // Git runs nothing in a repository whose settings it cannot read.
                        let settings = git.in_force(Some(&folder)).unwrap_or_default();
                        coverer.cover_named_by(&settings, tree)?;
                    }
                    false => coverer.cover_named_by(&personal, tree)?,
                }
            }
        }
        let Coverer { covered, copies, .. } = coverer;
        Ok(Some(Review { view: self.view.clone(), git, began, before, covered, copies }))
    }

    fn new_folder(&self) -> Result<PathBuf, Error> {
        Ok(tempfile::tempdir_in(self.folder).to("make a folder for git")?.keep())
    }
}

impl Coverer<'_, '_> {
    /// A `.git` that is a file or a link must go on leading where it does.
    fn cover_entry(&mut self, tree: &Path) -> Result<(), Error> {
        match self.reach(&tree.join(".git")) {
            Some(file) if file.is_file() => self.freeze(&file),
            _ => Ok(()),
        }
    }

    fn cover_git_folder(&mut self, folder: &Path) -> Result<(), Error> {
        let Some(folder) = self.reach(folder) else { return Ok(()) };
        if !self.covered.insert(folder.clone()) {
            return Ok(());
        }
        self.copier.view.boundary.pinned.insert(folder.clone());
        if let Some(file) = self.reach(&folder.join("commondir")) {
            let text = read(&file).map_or(blank_for(&file).into(), |text| text.to_vec());
            self.copier.show(&file, &text, Writes::Refused)?;
        }
        self.cover_settings(&folder.join("config.worktree"))?;
        if shared_folder_of(&folder).is_none() {
            self.cover_settings(&folder.join("config"))?;
            self.cover_hooks(&folder.join("hooks"), true)?;
        }

        for linked in worktrees_of(&folder) {
            // One whose files have gone can be pruned, and is looked over after the run.
            let Some(entry) = path_in(&linked.join("gitdir"), "").filter(|entry| {
                entry.ends_with(".git") && path_in(entry, "gitdir:").as_ref() == Some(&linked)
            }) else {
                continue;
            };
            // Git would prune a worktree whose `.git` it cannot see.
            if self.copier.view.hidden_by(&entry) == self.copier.view.concealed_by(&entry) {
                self.copier.view.add_readable(entry.clone());
            }
            self.freeze(&entry)?;
            self.freeze(&linked.join("gitdir"))?;
            self.cover_git_folder(&linked)?;
        }
        submodules_of(&folder).iter().try_for_each(|module| self.cover_git_folder(module))
    }

    /// Covers the files that the settings come from or include, and their folder of hooks.
    fn cover_named_by(&mut self, settings: &[Setting], tree: &Path) -> Result<(), Error> {
        let home = stores::home(self.copier.host).unwrap_or_default();
        let path_from = |folder: &Path, value: &str| match value.strip_prefix("~/") {
            Some(rest) => home.join(rest),
            None => folder.join(value),
        };
        for setting in settings {
            if !setting.is_local {
                self.freeze(&setting.file)?;
            }
            match &*setting.kind() {
                _ if setting.value.is_empty() => {}
                "core.hookspath" => self.cover_hooks(&path_from(tree, &setting.value), false)?,
                "include.path" | "includeif.*.path" => {
                    let folder = setting.file.parent().unwrap_or(tree);
                    self.freeze(&path_from(folder, &setting.value))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn cover_settings(&mut self, file: &Path) -> Result<(), Error> {
        if self.copier.view.lacks_mounts {
            return self.freeze(file);
        }
        let Some(real) = self.reach(file) else { return Ok(()) };
        let text = read(&real).unwrap_or_default();
        let at_start = self.copier.write_copy(&real, &text)?;
        let Some(room) = &self.room else {
            // As a hidden file, it stops the run if the host replaces it and so drops the cover.
            self.copier.view.hidden.extend(real.exists().then(|| real.clone()));
            self.copier.view.replace(&real, at_start, Writes::Refused);
            return Ok(());
        };
        let name = self.copies.len().to_string();
        let (copy, link) = (room.join(&name), at_start.with_extension("link"));
        fs::write(&copy, &text)
            .and_then(|()| symlink(Path::new(SETTINGS_FOLDER).join(name), &link))
            .to(format!("write the command's copy of {real:?}"))?;
        self.copier.view.replace(&real, link, Writes::Private);
        self.copies.push(SettingsCopy { real, at_start, copy });
        Ok(())
    }

    /// Installers write hooks that git does not track, so those are copied. An edit to a tracked
    /// one would be lost with the copy, and is refused instead.
    fn cover_hooks(&mut self, folder: &Path, is_gits_own: bool) -> Result<(), Error> {
        for link in links_in(folder) {
            let target = link.read_link().map(|target| folder.join(target));
            target.map_or(Ok(()), |target| self.freeze(&target))?;
        }
        let Some(real) = self.reach(folder) else { return Ok(()) };
        let is_untracked = (is_gits_own && real == folder) || real.join(".gitignore").exists();
        if self.copier.view.working.starts_with(&real) {
            return Ok(());
        }
        if self.copier.view.lacks_mounts || (real.exists() && !(is_untracked && real.is_dir())) {
            return self.freeze(&real);
        }
        let copy = self.copier.new_folder()?;
        copy_hooks(&real, &copy).to(format!("copy the hooks in {real:?}"))?;
        self.copier.view.replace(&real, copy, Writes::Private);
        Ok(())
    }

    /// Makes the path read-only. If nothing is there, an empty file holds its place.
    fn freeze(&mut self, path: &Path) -> Result<(), Error> {
        match self.reach(path) {
            Some(real) if real.exists() => _ = self.copier.view.read_only.insert(real),
            Some(real) => _ = self.copier.show(&real, b"", Writes::Refused)?,
            None => {}
        }
        Ok(())
    }

    /// Pins the way to the path, and gives its end if the command could write there.
    fn reach(&mut self, path: &Path) -> Option<PathBuf> {
        let trail = self.copier.view.follow(path);
        let is_open =
            self.copier.view.may_write(&trail.end) && self.copier.is_untouched(&trail.end);
        let view = &mut *self.copier.view;
        let links: Vec<_> = trail.links.into_iter().filter(|link| view.may_write(link)).collect();
        view.links.extend(links);
        let is_open = is_open && !trail.end.starts_with("/dev");
        view.boundary.pinned.extend(trail.end.parent().filter(|_| is_open).map(Path::to_owned));
        is_open.then_some(trail.end)
    }
}

/// Asking git about each of many submodules would slow the start.
fn may_name_files(folder: &Path) -> bool {
    let texts = ["config", "config.worktree"].into_iter().filter_map(|it| read(&folder.join(it)));
    let mut texts = texts.map(|text| String::from_utf8_lossy(&text).to_lowercase());
    texts.any(|text| text.contains("include") || text.contains("hookspath"))
}

fn copy_hooks(folder: &Path, copy: &Path) -> io::Result<()> {
    for entry in entries(folder) {
        let (from, to, kind) = (entry.path(), copy.join(entry.file_name()), entry.file_type()?);
        if kind.is_symlink() {
            symlink(from.read_link()?, to)?;
        } else if kind.is_dir() {
            fs::create_dir(&to).and_then(|()| copy_hooks(&from, &to))?;
        } else if kind.is_file() && from.extension().is_none_or(|ending| ending != "sample") {
            fs::copy(from, to)?;
        }
    }
    Ok(())
}

/// A settings file with the name and e-mail address that are in force.
fn identity(settings: &[Setting]) -> String {
    let line = |name| {
        let setting = settings.iter().rfind(|setting| setting.key == format!("user.{name}"))?;
        let value = setting.value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        Some(format!("\t{name} = \"{value}\"\n"))
    };
    format!("[user]\n{}", String::from_iter(IDENTITY.into_iter().filter_map(line)))
}
