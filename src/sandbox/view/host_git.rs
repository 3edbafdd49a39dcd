//! Reads and writes git's settings with the host's own git. `git config` runs no other program,
//! whatever the settings say.

use std::{
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use super::{View, toolchains::on_path};
use crate::environment::Environment;

/// The variables by which git finds the person's settings, or a version manager's shim finds git.
const VARIABLES: [&str; 6] = [
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_NOSYSTEM",
    "GIT_CONFIG_SYSTEM",
    "HOME",
    "PATH",
    "XDG_CONFIG_HOME",
];

pub struct HostGit {
    program: Option<PathBuf>,
    variables: Environment,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting {
    /// As git lists it: `section.Subsection.name`.
    pub key: String,
    pub value: String,
    pub file: PathBuf,
    /// Whether it is one repository's, and not the person's or the system's.
    pub is_local: bool,
}

impl HostGit {
    /// `PATH` can lead into the project, and a `git` there is never run.
    pub fn find(view: &View, host: &Environment) -> Self {
        let is_hosts = |program: &PathBuf| {
            let trail = view.follow(program);
            !trail.links.iter().chain([&trail.end]).any(|path| view.is_sandboxes(path))
        };
        let mut variables = host.clone();
        variables.retain(|name, _| VARIABLES.iter().any(|kept| name == kept));
        Self { program: on_path(OsStr::new("git"), host).find(is_hosts), variables }
    }

    /// All that is in force in this git folder, or outside any. Without git there is nothing.
    pub fn in_force(&self, folder: Option<&Path>) -> io::Result<Vec<Setting>> {
        match self.program {
            Some(_) => self.list(folder, &[]),
            None => Ok(Vec::new()),
        }
    }

    /// What one ordinary file says, without the files that it includes.
    pub fn in_file(&self, file: &Path) -> io::Result<Vec<Setting>> {
        match file.symlink_metadata()?.is_file() {
            true => self.list(None, &["--no-includes".as_ref(), "--file".as_ref(), file.as_ref()]),
            false => Err(io::Error::other("it is not an ordinary file")),
        }
    }

    /// `action` is an option of `git config`, such as `--add`.
    pub fn change(&self, file: &Path, action: &str, words: &[&str]) -> io::Result<()> {
        let options = ["--file".as_ref(), file.as_os_str(), action.as_ref(), "--".as_ref()];
        self.run(None, options.into_iter().chain(words.iter().map(OsStr::new))).map(drop)
    }

    fn list(&self, folder: Option<&Path>, options: &[&OsStr]) -> io::Result<Vec<Setting>> {
        let list = ["--list", "--null", "--show-scope", "--show-origin"].map(OsStr::new);
        let listing = self.run(folder, options.iter().copied().chain(list))?;
        let fields: Vec<_> = listing.split('\0').collect();
        let setting = |[scope, origin, pair]: &[&str; 3]| {
            let (key, value) = pair.split_once('\n').unwrap_or((pair, "true"));
            Setting {
                key: key.to_owned(),
                value: value.to_owned(),
                file: origin.trim_start_matches("file:").into(),
                is_local: matches!(*scope, "local" | "worktree"),
            }
        };
        Ok(fields.as_chunks().0.iter().map(setting).collect())
    }

    fn run<'a>(
        &self,
        folder: Option<&Path>,
        words: impl Iterator<Item = &'a OsStr>,
    ) -> io::Result<String> {
        let program = self.program.as_ref().ok_or(io::Error::other("git is not installed"))?;
        let mut git = Command::new(program);
        git.env_clear().envs(&self.variables).envs(folder.map(|folder| ("GIT_DIR", folder)));
        let output =
            git.arg("config").args(words).current_dir("/").stdin(Stdio::null()).output()?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            false => {
                let said = String::from_utf8_lossy(&output.stderr);
                Err(io::Error::other(crate::terminal::Printable(said.trim()).to_string()))
            }
        }
    }
}

impl Setting {
    /// The key with `*` for its subsection, such as `branch.*.merge`.
    pub fn kind(&self) -> String {
        match self.key.split_once('.').zip(self.key.rsplit_once('.')) {
            Some(((section, rest), (_, name))) if rest != name => format!("{section}.*.{name}"),
            _ => self.key.clone(),
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (&self.key, &self.value) == (&other.key, &other.value)
    }
}
