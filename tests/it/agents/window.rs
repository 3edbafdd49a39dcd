//! A terminal that a test can read and type in.

use std::time::{Duration, Instant};

use crate::{
    harness::PATIENCE,
    run::machine::{Machine, ran},
};

/// A command in tmux, which draws its screen as a terminal would.
pub struct Window<'a>(&'a Machine);

impl<'a> Window<'a> {
    pub fn open(machine: &'a Machine, command: &str) -> Self {
        let window = Self(machine);
        let script = format!("{command}; echo ended with $?; sleep 600");
        window.tmux(&["-u", "new-session", "-d", "-x", "160", "-y", "50", "sh", "-c", &script]);
        window
    }

    fn tmux(&self, words: &[&str]) -> String {
        let words = [&["tmux", "-S", "../../tmux"], words].concat();
        ran(self.0.command(&words).env("SHELL", "/bin/sh")).stdout
    }

    /// Waits for one of the texts, and gives the screen.
    #[track_caller]
    pub fn expect(&self, texts: &[&str]) -> String {
        let has_one = |screen: &str| texts.iter().any(|text| screen.contains(text));
        self.expect_that(&format!("one of {texts:?}"), has_one)
    }

    #[track_caller]
    pub fn expect_that(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let start = Instant::now();
        loop {
            let screen = self.tmux(&["capture-pane", "-p"]);
            if holds(&screen) {
                return screen;
            }
            let is_over = start.elapsed() > PATIENCE || screen.contains("ended with");
            assert!(!is_over, "gave up waiting for {what} in:\n{screen}");
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    pub fn press(&self, keys: &[&str]) {
        for key in keys {
            // Keys that come any faster are taken for a paste, or ignored.
            std::thread::sleep(Duration::from_secs(1));
            self.tmux(&["send-keys", key]);
        }
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
        let _ = std::fs::remove_file(self.0.path("../../tmux"));
    }
}
