//! Runs a command that something else confines, as `join` does. It stays on the caller's terminal,
//! and where standin is a container's first process, orphans are reaped too.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    os::unix::process::ExitStatusExt,
    process::{Command, ExitStatus},
};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::signal::unix::{self, SignalKind};

use super::{
    Ending,
    child::came_from_the_keyboard,
    error::{Attempt, Error},
    share,
    signals::{FORWARDED, Signals},
    variables::Variables,
};
use crate::environment::{self, Environment};

/// The signals that would end standin. They are caught from the start, since a container's first
/// process never gets one that it does not catch.
pub struct Caught(Signals);

pub struct Wrapped {
    pid: Pid,
    deaths: unix::Signal,
}

impl Caught {
    pub fn new() -> Result<Self, Error> {
        Signals::catch(FORWARDED).map(Self)
    }

    /// As if the next of them had not been caught.
    pub async fn ending(&mut self) -> Ending {
        Ending::Killed { signal: self.0.next().await.as_raw() as u8 }
    }

    /// Returns at one that asks a server to stop.
    pub async fn stop(&mut self) {
        while ![Signal::TERM, Signal::INT, Signal::QUIT].contains(&self.0.next().await) {}
    }
}

impl Wrapped {
    /// It gets all our variables, with `ours` over them or added to them.
    pub fn start(
        program: &OsString,
        arguments: &[OsString],
        ours: share::Variables,
        proxied: &[String],
    ) -> Result<Self, Error> {
        let deaths = unix::signal(SignalKind::child()).to("catch signals")?;
        let child = Command::new(program).args(arguments).envs(joined(ours, proxied)).spawn();
        let child = child.map_err(|source| Error::Command { program: program.clone(), source })?;
        Ok(Self { pid: Pid::from_child(&child), deaths })
    }

    /// Passes signals on until it ends.
    pub async fn wait(mut self, caught: &mut Caught) -> Result<Ending, Error> {
        loop {
            while let Some((pid, status)) = wait(WaitOptions::NOHANG).to("wait for the command")? {
                if pid == self.pid {
                    return Ok(Ending::of(ExitStatus::from_raw(status.as_raw())));
                }
            }
            tokio::select! {
                _ = self.deaths.recv() => {}
                signal = caught.0.next() => if !came_from_the_keyboard(signal) {
                    // It may have just exited, which the next wait reports.
                    let _ = kill_process(self.pid, signal);
                },
            }
        }
    }
}

/// Whoever made the container chose its variables, so none is withheld.
fn joined(ours: share::Variables, proxied: &[String]) -> Environment {
    let shared = environment::all();
    let mut variables = Variables {
        inherited: Environment::new(),
        given: ours.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
        withheld: Vec::new(),
        secret: BTreeSet::new(),
        passed: shared.keys().map(|name| name.to_string_lossy().into_owned()).collect(),
        shared,
    };
    variables.join(true, proxied);
    variables.given
}
