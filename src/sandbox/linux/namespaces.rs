//! A sandbox of our own making: user, network, mount, process and IPC namespaces. It needs no root.
#![allow(unsafe_code)]

use std::{
    ffi::OsString,
    fs,
    io::{self, Write},
    os::{
        fd::{OwnedFd, RawFd},
        unix::{fs::DirBuilderExt, net::UnixStream},
    },
    path::Path,
    process::Stdio,
};

use rustix::{
    process::{Pid, WaitOptions, getegid, geteuid, waitpid},
    thread::UnshareFlags,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use super::{
    INIT_COMMAND,
    channel::{Channel, Place},
    guard::Guard,
    layout, mounts,
    network::{self, NAMESPACE_RANGE, Network},
    restrictions,
    session::Session,
    stubs::Stubs,
};
use crate::sandbox::{
    Ending, Entrances, Job,
    error::{Attempt, Error},
    view::View,
};

/// Outside: runs the job, and returns once every process of the sandbox has gone.
pub async fn run(
    job: Job,
    serve: impl FnOnce(Entrances) -> io::Result<()>,
) -> Result<Ending, Error> {
    layout::check(&job.view)?;
    let place = Place::Host { share: job.share.clone() };
    let session = Session::prepare(job)?;

    let (ours, theirs) = UnixStream::pair().to("open a channel to the sandbox")?;
    // Only a process with one thread can make a user namespace, and only a fresh one has no secret.
    let mut founder = Command::new("/proc/self/exe")
        .arg0("standin")
        .arg(INIT_COMMAND)
        .env_clear()
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .to("start the sandbox")?;
    let mut alarm = BufReader::new(founder.stdout.take().expect("it is piped")).lines();
    let ending = tokio::select! {
        ending = session.run(Channel::new(ours), place, serve) => ending,
        Ok(Some(cause)) = alarm.next_line() => Err(Error::Reported(cause)),
    };
    founder.wait().await.to("wait for the sandbox to end")?;
    // The command may have ended first.
    alarm.next_line().await.ok().flatten().map_or(ending, |cause| Err(Error::Reported(cause)))
}

/// Inside: makes the namespaces, and returns as their first process, with no capability that a command could inherit.
pub fn enter(
    view: &View,
    share: &Path,
    variables: &[(OsString, OsString)],
) -> Result<Network, Error> {
    make_stubs(view).to("make mount points")?;
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    let namespaces = UnshareFlags::NEWUSER
        | UnshareFlags::NEWNET
        | UnshareFlags::NEWNS
        | UnshareFlags::NEWPID
        | UnshareFlags::NEWIPC;
    // SAFETY: the hazard is in unsharing the descriptor table, which these flags leave alone.
    unsafe { rustix::thread::unshare_unsafe(namespaces) }.to("make namespaces")?;
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{user} {user} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{group} {group} 1")))
        .to("map the user into the namespace")?;
    let guard = Guard::new(mounts::build(view, share)?, view)?;
    continue_as_first_process(guard).to("start the sandbox's first process")?;
    rustix::process::setsid().to("leave the caller's terminal")?;

    network::raise_loopback().to("bring up the loopback")?;
    let network = Network::open(NAMESPACE_RANGE, &view.forwarded)?;
    mounts::mount_proc()?;
    for (name, folder) in variables {
        if (name == "TMPDIR" || name == "XDG_RUNTIME_DIR") && layout::is_private(folder.as_ref()) {
            // A command that needs the folder will say that it is missing.
            let _ = fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
        }
    }
    restrictions::drop_capabilities().to("drop capabilities")?;
    Ok(network)
}

/// If the view needs stubs, a parent stays on the host's side to remove them, even if standin is
/// killed.
fn make_stubs(view: &View) -> io::Result<()> {
    let stubs = Stubs::make(view);
    let locks = stubs.descriptors();
    if locks.is_empty() {
        return Ok(());
    }
    continue_in_child(locks, |child| {
        wait_for(child);
        stubs.remove();
    })
}

/// A new process namespace takes in only the children of its maker. The maker stays behind as
/// the guard, and raises the alarm with a line on its standard output. It exits after that child,
/// which the kernel lets go only when the namespace is empty.
fn continue_as_first_process(mut guard: Guard) -> io::Result<()> {
    let kept = guard.descriptors().into_iter().chain([libc::STDOUT_FILENO]).collect();
    continue_in_child(kept, move |init| {
        if let Err(cause) = guard.keep_until_end_of(init) {
            // If standin has gone, the sandbox is ending anyway.
            let _ = writeln!(io::stdout(), "{cause}");
        }
        wait_for(init);
    })
}

/// Returns in a child. The parent calls `stay`, with no descriptor open but those in `kept`, and exits.
fn continue_in_child(mut kept: Vec<RawFd>, stay: impl FnOnce(Pid)) -> io::Result<()> {
    // SAFETY: init starts no thread until the sandbox is sealed.
    let forked = unsafe { libc::fork() };
    if forked < 0 {
        return Err(io::Error::last_os_error());
    }
    let Some(child) = Pid::from_raw(forked) else { return Ok(()) };
    kept.sort_unstable();
    let mut first = 0;
    for next in kept.into_iter().chain([RawFd::MAX]) {
        if first < next {
            // SAFETY: this branch never returns, so no owner of these descriptors uses them again.
            // With the channel closed here, standin notices if init dies.
            unsafe { libc::syscall(libc::SYS_close_range, first, next - 1, 0) };
        }
        first = next.saturating_add(1);
    }
    stay(child);
    std::process::exit(0)
}

fn wait_for(child: Pid) {
    let _ = rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()));
}
