//! A scratch home, in which programs run with no variable of the real environment but `PATH`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use tempfile::TempDir;
use tokio::process::Command;

use super::soon;

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn home(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home().join(name)
    }

    /// Replaces the file at once, as an editor does.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let (path, partial) = (self.path(name), self.path(".partial"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&partial, contents).unwrap();
        fs::rename(partial, &path).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    #[allow(clippy::disallowed_methods)]
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.home());
        // Or the keychain of whoever runs the tests would be found at its usual address.
        command.env(
            "DBUS_SESSION_BUS_ADDRESS",
            format!("unix:path={}", self.path("no-bus").display()),
        );
        command.current_dir(self.home()).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    pub fn standin(&self, args: &[&str]) -> Command {
        let mut command = self.command(crate::harness::binary());
        command.args(args);
        command
    }

    /// Runs standin to its end.
    pub async fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.standin(args)).await
    }
}

#[derive(Debug)]
pub struct Ran {
    /// `None` after death by a signal.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub async fn of(command: &mut Command) -> Self {
        let output = soon("a command's end", command.output())
            .await
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Standard output, if it succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.status, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Standard error, if it ended with this status.
    #[track_caller]
    pub fn failure(self, status: i32) -> String {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self.stderr
    }
}
