//! Asks the person's own programs about their settings, in a way that the project has no part in.
//!
//! A sandbox writes the project. So a program is run from `/`, is never one of the project's, and
//! gets no variable that leads there.

use std::{
    env::{join_paths, split_paths},
    ffi::OsStr,
    io::{self, Read},
    os::unix::{ffi::OsStrExt, fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::environment::{self, Environment};

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_OUTPUT: u64 = 1 << 20;

pub struct Outside {
    pub variables: Environment,
    project: Option<PathBuf>,
}

impl Outside {
    pub fn of_working_folder() -> Self {
        let mut outside = Self { variables: Environment::new(), project: project() };
        for (name, value) in environment::all() {
            if name == "PATH" {
                let folders = split_paths(&value).filter(|folder| outside.has(folder));
                let path = join_paths(folders).unwrap_or_default();
                outside.variables.insert(name, path);
            } else if !outside.leads_to_project(&value) {
                outside.variables.insert(name, value);
            }
        }
        outside
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        let value = self.variables.get(OsStr::new(name)).filter(|value| !value.is_empty());
        value.map(|value| value.to_string_lossy().into_owned())
    }

    /// Whether the path is absolute, and neither it nor what it links to is the project's.
    pub fn has(&self, path: &Path) -> bool {
        let is_within = |project: &PathBuf| {
            let mut real = path.ancestors().filter_map(|step| step.canonicalize().ok());
            real.any(|real| real.starts_with(project))
        };
        path.is_absolute() && !self.project.as_ref().is_some_and(is_within)
    }

    fn leads_to_project(&self, value: &OsStr) -> bool {
        let words = value.as_bytes().split(|byte| b" :=,".contains(byte));
        let mut paths = words.chain([value.as_bytes()]).map(|it| Path::new(OsStr::from_bytes(it)));
        paths.any(|path| path.is_absolute() && !self.has(path))
    }

    pub fn find(&self, program: &str) -> Option<PathBuf> {
        let folders = split_paths(self.variables.get(OsStr::new("PATH"))?);
        folders.map(|folder| folder.join(program)).find(|path| {
            path.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0) && self.has(path)
        })
    }

    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.variables).current_dir("/");
        command
    }
}

/// The outermost repository around the working folder, or else that folder. The home folder and
/// those above it are no project: all of the person's settings and many tools are there.
fn project() -> Option<PathBuf> {
    let working = std::env::current_dir().ok()?;
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    let home = home.unwrap_or_else(|| "/".into());
    let folders = working.ancestors().take_while(|folder| !home.starts_with(folder));
    let projects = folders.filter(|folder| *folder == working || folder.join(".git").exists());
    projects.last().map(Path::to_owned)
}

/// What the command prints, if it ends well and soon. Its errors may hold a token, and are dropped.
pub fn output(command: &mut Command) -> io::Result<String> {
    let command = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.process_group(0).spawn()?;
    let (group, stdout) = (Pid::from_child(&child), child.stdout.take());
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let mut printed = Vec::new();
        let read = stdout.map(|stdout| stdout.take(MAX_OUTPUT).read_to_end(&mut printed));
        let _ = sender.send(child.wait().and_then(|status| match status.success() {
            true => read.transpose().map(|_| String::from_utf8_lossy(&printed).into_owned()),
            false => Err(io::Error::other(format!("it failed ({status})"))),
        }));
    })?;
    receiver.recv_timeout(PATIENCE).unwrap_or_else(|_| {
        let _ = kill_process_group(group, Signal::KILL);
        Err(io::Error::other(format!("it gave no answer in {} s", PATIENCE.as_secs())))
    })
}
