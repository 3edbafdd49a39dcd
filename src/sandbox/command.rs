//! What a sandbox's first process does for the command: starts it, on a terminal of its own, passes
//! on standin's orders, and reports what becomes of it.
#![allow(unsafe_code)]

use std::{
    io,
    os::{
        fd::OwnedFd,
        unix::process::{CommandExt, ExitStatusExt},
    },
    path::Path,
    process::{Command, ExitStatus},
    sync::Arc,
    thread,
};

use rustix::{
    fs::{Mode, OFlags},
    io::{FdFlags, fcntl_setfd},
    process::{self, Pid, Signal, WaitOptions},
    pty::{self, OpenptFlags},
    termios::{Winsize, tcsetpgrp, tcsetwinsize},
};

use super::{
    Ending, GRACE,
    channel::{Channel, InitOrders, Order, Report, Size},
    signals,
};
use crate::environment;

/// Waits for the order to start, and returns when the command has ended.
pub fn run(
    channel: &Arc<Channel>,
    plan: InitOrders,
    streams: Vec<OwnedFd>,
    terminal: Option<OwnedFd>,
) -> io::Result<()> {
    let terminal = terminal.map(Arc::new);
    let in_foreground = loop {
        match channel.receive()?.0 {
            Order::Run { in_foreground } => break in_foreground,
            Order::Resize(size) => resize(terminal.as_deref(), size)?,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    };
    let command = match start(plan, streams, terminal.clone(), in_foreground) {
        Ok(command) => command,
        Err(error) => {
            let errno = error.raw_os_error().unwrap_or(libc::EINVAL);
            return channel.send(&Report::NotStarted { errno }, &[]);
        }
    };
    let orders = channel.clone();
    thread::Builder::new().spawn(move || obey(&orders, command, terminal.as_deref()))?;
    reap(channel, command)
}

/// Gives the outer and the inner end of this session's new terminal.
pub fn open_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let outer = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    fcntl_setfd(&outer, FdFlags::CLOEXEC)?;
    pty::grantpt(&outer)?;
    pty::unlockpt(&outer)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let inner = rustix::fs::open(pty::ptsname(&outer, Vec::new())?, flags, Mode::empty())?;
    process::ioctl_tiocsctty(&inner)?;
    // Init hands the terminal over while in the background itself.
    // SAFETY: ignoring a signal runs none of our code.
    unsafe { libc::signal(libc::SIGTTOU, libc::SIG_IGN) };
    Ok((outer, inner))
}

fn start(
    plan: InitOrders,
    streams: Vec<OwnedFd>,
    terminal: Option<Arc<OwnedFd>>,
    in_foreground: bool,
) -> io::Result<Pid> {
    let mut streams = streams.into_iter();
    let [input, output, errors] = plan.on_terminal.map(|on_terminal| match &terminal {
        Some(terminal) if on_terminal => terminal.try_clone(),
        _ => streams.next().ok_or(io::ErrorKind::InvalidData.into()),
    });

    // Init's own variables are the image's in a container, and none otherwise.
    let mut command = Command::new(plan.program);
    // For a user whom the image does not know, Docker picks / and Podman the working folder.
    let working = std::env::current_dir()?;
    if environment::var("HOME").is_some_and(|home| home == "/" || working == Path::new(&home)) {
        command.env("HOME", "/tmp");
    }
    command.args(plan.arguments).envs(plan.variables).process_group(0);
    command.stdin(input?).stdout(output?).stderr(errors?);
    let take_terminal = move || {
        if let Some(terminal) = terminal.as_ref().filter(|_| in_foreground) {
            tcsetpgrp(terminal, process::getpid())?;
        }
        // SAFETY: the default action runs none of our code.
        unsafe { libc::signal(libc::SIGTTOU, libc::SIG_DFL) };
        Ok(())
    };
    // SAFETY: the closure only makes system calls, which is safe between fork and exec.
    unsafe { command.pre_exec(take_terminal) };
    Ok(Pid::from_child(&command.spawn()?))
}

/// Carries out standin's orders, and ends the sandbox when standin has gone, however it went.
fn obey(channel: &Channel, command: Pid, terminal: Option<&OwnedFd>) -> ! {
    let named = |name: String| signals::named(&name).ok_or(io::ErrorKind::InvalidInput);
    let carry_out = |order| -> io::Result<()> {
        match order {
            Order::SignalCommand(signal) => process::kill_process(command, named(signal)?)?,
            Order::SignalGroup(signal) => process::kill_process_group(command, named(signal)?)?,
            Order::Resize(size) => resize(terminal, size)?,
            Order::Run { in_foreground } => {
                if let Some(terminal) = terminal {
                    tcsetpgrp(terminal, if in_foreground { command } else { process::getpid() })?;
                }
                process::kill_process_group(command, Signal::CONT)?;
            }
        }
        Ok(())
    };
    while let Ok((order, _)) = channel.receive() {
        // An order fails if the command has just ended, which `reap` reports.
        let _ = carry_out(order);
    }
    // Init has some clearing up to do once the command has ended, but may not take long over it.
    let _ = process::kill_process(command, Signal::KILL);
    thread::sleep(GRACE);
    std::process::exit(0)
}

/// Collects every orphan, and reports what happens to the command.
fn reap(channel: &Channel, command: Pid) -> io::Result<()> {
    loop {
        let changed = rustix::io::retry_on_intr(|| process::wait(WaitOptions::UNTRACED))?;
        let Some((_, status)) = changed.filter(|(pid, _)| *pid == command) else { continue };
        match status.stopping_signal() {
            Some(signal) => channel.send(&Report::Stopped { signal }, &[])?,
            None => {
                // To process 1 alone, its own group means every other process of the sandbox.
                let rest = if process::getpid().is_init() { Pid::INIT } else { command };
                let _ = process::kill_process_group(rest, Signal::KILL);
                let ending = Ending::of(ExitStatus::from_raw(status.as_raw()));
                return channel.send(&Report::Ended(ending), &[]);
            }
        }
    }
}

fn resize(terminal: Option<&OwnedFd>, Size { rows, columns }: Size) -> io::Result<()> {
    let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(terminal.map_or(Ok(()), |terminal| tcsetwinsize(terminal, size))?)
}
