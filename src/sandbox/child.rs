//! Runs the command as an ordinary child on the caller's terminal, under `--unconfined`.

use std::{fs::File, io};

use rustix::process::{Pid, Signal, getpgrp, kill_process};
use tokio::process::{Child, Command};

use super::{
    Ending, GRACE, Job,
    error::{Attempt, Error},
    signals::{FORWARDED, Signals},
};

pub async fn run(mut job: Job, serve: impl FnOnce() -> io::Result<()>) -> Result<Ending, Error> {
    let mut signals = Signals::catch(FORWARDED)?;
    let mut child = Command::new(&job.program)
        .args(&job.arguments)
        .env_clear()
        .envs(job.variables.inherited.iter().chain(&job.variables.given))
        .kill_on_drop(true)
        .spawn()
        .map_err(|source| Error::Command { program: job.program.clone(), source })?;
    serve().to("start the proxy")?;

    loop {
        tokio::select! {
            status = child.wait() => return status.map(Ending::of).to("wait for the command"),
            signal = signals.next() => if !came_from_the_keyboard(signal) {
                send(&child, signal);
            },
            () = &mut job.expiry => break,
        }
    }
    send(&child, Signal::TERM);
    if tokio::time::timeout(GRACE, child.wait()).await.is_err() {
        child.kill().await.to("end the command")?;
    }
    Ok(Ending::Expired)
}

/// The terminal signals the whole foreground group, so the command has had these already.
pub fn came_from_the_keyboard(signal: Signal) -> bool {
    let in_foreground = |terminal| rustix::termios::tcgetpgrp(terminal) == Ok(getpgrp());
    matches!(signal, Signal::INT | Signal::QUIT) && File::open("/dev/tty").is_ok_and(in_foreground)
}

fn send(child: &Child, signal: Signal) {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
        // It may have just exited, which the caller's wait reports.
        let _ = kill_process(pid, signal);
    }
}
