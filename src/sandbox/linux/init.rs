//! The sandbox's first process. It seals the sandbox, starts the command, and stands between it
//! and standin. When it exits, the kernel kills whatever is left.
#![allow(unsafe_code)]

use std::{
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    path::Path,
    process::{Command, ExitStatus},
    sync::Arc,
    thread,
};

use rustix::{
    process::{self, Pid, Signal, WaitOptions},
    pty::{self, OpenptFlags},
    termios::tcsetpgrp,
};

use super::{
    channel::{Channel, InitOrders, Order, Place, Report},
    git, namespaces,
    network::{CONTAINER_RANGE, Network},
    restrictions,
};
use crate::{
    environment,
    sandbox::{
        Ending, GRACE,
        error::{Attempt, Error},
    },
};

/// The channel is the socket at `socket`, or else standard input. Call this with one thread only.
pub fn main(socket: Option<&Path>) -> io::Result<()> {
    let stream = match socket {
        Some(path) => UnixStream::connect(path)?,
        None => io::stdin().as_fd().try_clone_to_owned()?.into(),
    };
    let channel = Arc::new(Channel::new(stream));
    let (plan, streams) = channel.receive::<InitOrders>()?;

    let (network, terminal) = match seal(&plan) {
        Ok(sealed) => sealed,
        Err(error) => return channel.send(&Report::Unconfinable { cause: error.to_string() }, &[]),
    };
    // Dropped as this function returns, which removes the marks.
    let _marks = match git::mark(&plan.view, &plan.variables) {
        Ok(marks) => marks,
        Err(error) => return channel.send(&Report::Unready { cause: error.to_string() }, &[]),
    };
    let (outer_end, terminal) = terminal.map(|(outer, inner)| (outer, Arc::new(inner))).unzip();
    let ends = network.outer_ends.iter().map(AsFd::as_fd);
    let descriptors: Vec<_> = ends.chain(outer_end.as_ref().map(AsFd::as_fd)).collect();
    let ready = Report::Ready { all_sockets_sealed: restrictions::can_seal_sockets() };
    channel.send(&ready, &descriptors)?;
    drop(outer_end);
    network.serve()?;

    let (Order::Run { in_foreground }, _) = channel.receive()? else {
        return Err(io::ErrorKind::InvalidData.into());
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
    reap(&channel, command)
}

/// Returns the sandbox's network and, if it is to have a terminal, that terminal's outer and inner end.
fn seal(plan: &InitOrders) -> Result<(Network, Option<(OwnedFd, OwnedFd)>), Error> {
    let network = match &plan.place {
        Place::Host { share } => namespaces::enter(&plan.view, share, &plan.variables)?,
        Place::Container => Network::open(CONTAINER_RANGE, &plan.view.forwarded)?,
    };
    // An engine's `--init` or `--pid` would put init where its exit ends nothing.
    if !process::getpid().is_init() {
        return Err(io::Error::other("another process has that place")).to("run as process 1");
    }
    let terminal = plan.on_terminal.contains(&true).then(open_terminal).transpose();
    let terminal = terminal.to("open a terminal")?;

    // A descriptor that standin's caller left open could lead past the mounts.
    // SAFETY: the call takes no pointer, and with this flag it closes nothing before an exec.
    match unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } {
        0 => restrictions::apply()?,
        _ => return Err(io::Error::last_os_error()).to("close inherited descriptors"),
    }
    Ok((network, terminal))
}

fn open_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let outer = pty::openpt(flags)?;
    pty::unlockpt(&outer)?;
    let inner = pty::ioctl_tiocgptpeer(&outer, flags)?;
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
    let named = |signal| Signal::from_named_raw(signal).ok_or(io::ErrorKind::InvalidInput);
    let carry_out = |order| -> io::Result<()> {
        match order {
            Order::SignalCommand(signal) => process::kill_process(command, named(signal)?)?,
            Order::SignalGroup(signal) => process::kill_process_group(command, named(signal)?)?,
            Order::Run { in_foreground } => {
                if let Some(terminal) = terminal {
                    tcsetpgrp(terminal, if in_foreground { command } else { Pid::INIT })?;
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
                // To process 1 alone, this means every other process of the sandbox.
                let _ = process::kill_process_group(Pid::INIT, Signal::KILL);
                let ending = Ending::of(ExitStatus::from_raw(status.as_raw()));
                return channel.send(&Report::Ended(ending), &[]);
            }
        }
    }
}
