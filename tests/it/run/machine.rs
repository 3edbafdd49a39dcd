//! A user with a scratch home and project, who runs scripts bare or under `standin run`.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::{fs::lchown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::harness::{PATIENCE, Ran};

pub const KEY: &str = "made-up-key-7f3a9c1e";
pub const POLICY: &str = "\
credentials:
  - { service: acme, env: ACME_API_KEY, inject: [api.acme.example] }
";

const NOBODY: u32 = 65534;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum User {
    Root,
    Ordinary,
}

pub struct Machine {
    root: TempDir,
    user: User,
    pub variables: Vec<(&'static str, String)>,
    /// A script that clears up, however the test ends.
    pub at_exit: Option<&'static str>,
}

/// Runs the test as root and as an ordinary user. An ordinary user's root is a user namespace's.
pub fn as_both_users(test: impl Fn(Machine)) {
    for user in [User::Root, User::Ordinary] {
        println!("as {user:?}");
        test(Machine::new(user));
    }
}

impl Machine {
    /// The project holds `rules/policy.yaml`, whose one secret is in the user's environment.
    pub fn new(user: User) -> Self {
        let root = tempfile::Builder::new().tempdir_in("/tmp").unwrap();
        let mut machine = Self { root, user, variables: Vec::new(), at_exit: None };
        machine.write("rules/policy.yaml", POLICY);

        // Another user may have no way to the checkout.
        let (built, binary) = (crate::harness::binary(), machine.path("../../bin/standin"));
        fs::create_dir(binary.parent().unwrap()).unwrap();
        if fs::hard_link(built, &binary).is_err() {
            assert!(Command::new("cp").arg(built).arg(&binary).status().unwrap().success());
        }
        let bin = machine.root.path().join("bin");
        machine.variables = vec![
            ("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin:/usr/sbin", bin.display())),
            ("HOME", machine.root.path().join("home").display().to_string()),
            ("ACME_API_KEY", KEY.into()),
            // Or the keychain of whoever runs the tests would be found at its usual address.
            ("DBUS_SESSION_BUS_ADDRESS", "unix:path=/nonexistent".into()),
        ];
        machine
    }

    /// For a suite whose programs dial by themselves. Its script gives it a network that leads
    /// nowhere, and names the folders that hold those programs.
    #[allow(clippy::disallowed_methods)]
    pub fn isolated(user: User) -> Self {
        let programs = std::env::var("SUITE_PATH").expect("run this through its script in .ci");
        let mut machine = Self::new(user);
        let (_, path) = &mut machine.variables[0];
        *path = format!("{programs}:{path}");
        machine
    }

    /// A path from the project folder, whose parent is the home folder.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join("home/project").join(relative)
    }

    pub fn write(&self, relative: &str, text: &str) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        let ours = |path: &&Path| path.starts_with(self.root.path());
        path.ancestors().take_while(ours).for_each(|path| self.give(path));
    }

    /// Makes the user the file's owner.
    pub fn give(&self, path: &Path) {
        if self.user == User::Ordinary && geteuid().is_root() {
            lchown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let become_root = self.user == User::Root && !geteuid().is_root();
        let launcher: &[&str] = if become_root { &["unshare", "--map-root-user"] } else { &[] };
        let words = [launcher, words].concat();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(self.path("")).stdin(Stdio::null());
        command.env_clear().envs(self.variables.iter().cloned());
        if self.user == User::Ordinary && geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn standin_run(&self, flags: &[&str], command: &[&str]) -> Command {
        self.command(
            &[&["standin", "run", "-p", "rules/policy.yaml"], flags, &["--"], command].concat(),
        )
    }

    pub fn bare(&self, script: &str) -> Ran {
        ran(&mut self.command(&["sh", "-c", script]))
    }

    pub fn confined(&self, flags: &[&str], script: &str) -> Ran {
        ran(&mut self.standin_run(flags, &["sh", "-c", script]))
    }

    /// Shows that the script works for the bare user, and that only the sandbox stops it.
    #[track_caller]
    pub fn assert_out_of_reach(&self, flags: &[&str], script: &str) {
        let verdict = format!("if ({script}) >&2; then echo reached; else echo stopped; fi");
        let confined = self.confined(flags, &verdict);
        assert_eq!(confined.stdout, "stopped\n", "confined: {script}\n{confined:?}");
        let bare = self.bare(&verdict);
        assert_eq!(bare.stdout, "reached\n", "bare: {script}\n{bare:?}");
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if let Some(script) = self.at_exit {
            self.bare(script);
        }
    }
}

pub fn ran(command: &mut Command) -> Ran {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ran { status: output.status.code(), stdout, stderr }
}

impl Ran {
    /// Checks that standin ran nothing, and said this.
    #[track_caller]
    pub fn assert_refused(&self, message: &str) {
        let as_expected = self.status == Some(125) && self.stdout.is_empty();
        assert!(as_expected && self.stderr.contains(message), "{self:#?}");
    }
}

/// A process that the test talks to, and that is killed if the test fails.
pub struct Running {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// The next line, or nothing once every process that could write one has gone.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    /// Closes its input, which ends a script's `read`.
    pub fn proceed(&mut self) {
        self.child.stdin = None;
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A port that was free a moment ago.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
