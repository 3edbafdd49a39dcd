//! An interactive shell on a terminal, and a person at its keys.

use std::{
    fs::File,
    io::{Read, Write},
    process::Child,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{Mode, OFlags},
    pty,
    termios::{self, Winsize},
};

use super::machine::{Machine, eventually};
use crate::harness::PATIENCE;

#[cfg(target_os = "linux")]
const TAKE_TERMINAL: &[&str] = &["setsid", "--ctty"];
#[cfg(not(target_os = "linux"))]
const TAKE_TERMINAL: &[&str] = &[
    "python3",
    "-c",
    "import fcntl, os, signal, sys, termios; os.setsid(); fcntl.ioctl(0, termios.TIOCSCTTY)\n\
     signal.signal(signal.SIGPIPE, signal.SIG_DFL); os.execvp(sys.argv[1], sys.argv[1:])",
];

pub struct Screen {
    terminal: File,
    shell: Child,
    unread: String,
}

impl Screen {
    /// In the shell, `$run` stands for `standin run FLAGS --`.
    pub fn open(machine: &Machine, flags: &str) -> Self {
        let open = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let terminal = File::from(rustix::fs::open("/dev/ptmx", open, Mode::empty()).unwrap());
        pty::grantpt(&terminal).and_then(|()| pty::unlockpt(&terminal)).unwrap();
        let name = pty::ptsname(&terminal, Vec::new()).unwrap();
        let inner = rustix::fs::open(name, open, Mode::empty()).unwrap();

        // `-b` reports a job as soon as it stops.
        let words = [TAKE_TERMINAL, &["bash", "--norc", "--noediting", "-ib"]].concat();
        let mut shell = machine.command(&words);
        shell
            .env("PS1", "outside> ")
            .env("run", format!("standin run -p rules/policy.yaml {flags} --"));
        shell.stdin(inner.try_clone().unwrap()).stdout(inner.try_clone().unwrap()).stderr(inner);
        let mut screen = Self { terminal, shell: shell.spawn().unwrap(), unread: String::new() };
        screen.resize(24, 80);
        screen.expect("outside> ");
        screen
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.terminal.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn enter(&mut self, line: &str) -> &mut Self {
        self.press(line).press("\r")
    }

    pub fn resize(&self, ws_row: u16, ws_col: u16) {
        let size = Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 };
        termios::tcsetwinsize(&self.terminal, size).unwrap();
    }

    /// Stops the foreground job with the signal that it cannot catch.
    pub fn freeze_job(&mut self) -> &mut Self {
        let job = termios::tcgetpgrp(&self.terminal).unwrap();
        rustix::process::kill_process_group(job, rustix::process::Signal::STOP).unwrap();
        self
    }

    /// Waits for the text, and returns what came before it.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        while !self.unread.contains(text) {
            let waiting = &mut [PollFd::new(&self.terminal, PollFlags::IN)];
            let ready = poll(waiting, Some(&PATIENCE.try_into().unwrap())).unwrap();
            assert!(ready > 0, "no {text:?} in {:?}", self.unread);
            let mut buffer = [0; 4096];
            let length = self.terminal.read(&mut buffer).unwrap();
            self.unread += &String::from_utf8_lossy(&buffer[..length]);
        }
        let (before, after) = self.unread.split_once(text).unwrap();
        let before = before.to_owned();
        self.unread = after.to_owned();
        before
    }

    pub fn settings(&self) -> String {
        format!("{:?}", termios::tcgetattr(&self.terminal).unwrap())
    }

    /// Ctrl-C, resizing, Ctrl-Z and `fg`, on a command that needs only a POSIX shell.
    pub fn assert_works_like_a_terminal(&mut self) {
        let settings = self.settings();
        let traps = r#"trap "exit 3" INT; trap "stty size" WINCH"#;
        let echo = r#"while :; do read line && echo "got $line"; done"#;
        self.enter(&format!("$run sh -c '{traps}; stty size; {echo}'")).expect("24 80");
        self.resize(30, 100);
        self.expect("30 100");
        self.enter("one").expect("got one");

        self.press("\x1a").expect("Stopped");
        self.enter("fg").expect("done'");
        eventually("the command has the keys", || self.settings() != settings);
        self.enter("two").expect("got two");

        self.press("\x03").expect("outside> ");
        self.enter("echo status $?").expect("status 3");
        assert_eq!(self.settings(), settings);
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // The shell passes a hangup on to its jobs. It misses one that comes just before it reads.
        let shell = rustix::process::Pid::from_child(&self.shell);
        while matches!(self.shell.try_wait(), Ok(None)) {
            let _ = rustix::process::kill_process(shell, rustix::process::Signal::HUP);
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    }
}
