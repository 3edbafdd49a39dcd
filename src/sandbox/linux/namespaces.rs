//! A sandbox of our own making: user, network, mount, process and IPC namespaces. It needs no root.
#![allow(unsafe_code)]

use std::{
    ffi::OsString,
    fs, io,
    os::{
        fd::OwnedFd,
        unix::{fs::DirBuilderExt, net::UnixStream},
    },
    path::Path,
    process::Stdio,
};

use rustix::{
    process::{Pid, WaitOptions, getegid, geteuid, waitpid},
    thread::UnshareFlags,
};
use tokio::process::Command;

use super::{
    INIT_COMMAND,
    channel::{Channel, Place},
    layout, mounts,
    network::{self, NAMESPACE_ADDRESS, Ports},
    restrictions,
    session::Session,
    sockets,
};
use crate::sandbox::{
    Ending, Entrances, Job,
    error::{Attempt, Error},
    paths::Paths,
};

/// Outside: runs the job, and returns once every process of the sandbox has gone.
pub async fn run(
    job: Job,
    serve: impl FnOnce(Entrances) -> io::Result<()>,
) -> Result<Ending, Error> {
    layout::check(&job.paths)?;
    let mut paths = job.paths.clone();
    if !restrictions::can_seal_sockets() {
        paths.hidden.extend(sockets::bound()?);
    }
    let place = Place::Host { paths, share: job.share.clone() };
    let session = Session::prepare(job)?;

    let (ours, theirs) = UnixStream::pair().to("open a channel to the sandbox")?;
    // Only a process with one thread can make a user namespace, and only a fresh one has no secret.
    let mut founder = Command::new("/proc/self/exe")
        .arg0("standin")
        .arg(INIT_COMMAND)
        .env_clear()
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .to("start the sandbox")?;
    let ending = session.run(Channel::new(ours), place, serve).await;
    founder.wait().await.to("wait for the sandbox to end")?;
    ending
}

/// Inside: makes the namespaces, and returns as their first process, with no capability left.
pub fn enter(
    paths: &Paths,
    share: &Path,
    variables: &[(OsString, OsString)],
) -> Result<Ports, Error> {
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
    continue_as_first_process().to("start the sandbox's first process")?;
    rustix::process::setsid().to("leave the caller's terminal")?;

    network::raise_loopback().to("bring up the loopback")?;
    let ports = Ports::open(NAMESPACE_ADDRESS)?;
    mounts::build(paths, share)?;
    for (name, folder) in variables {
        if (name == "TMPDIR" || name == "XDG_RUNTIME_DIR") && layout::is_private(folder.as_ref()) {
            // A command that needs the folder will say that it is missing.
            let _ = fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
        }
    }
    restrictions::drop_capabilities().to("drop capabilities")?;
    Ok(ports)
}

/// A new process namespace takes in only the children of its maker. The maker stays behind and
/// exits after that child, which the kernel lets go only when the namespace is empty.
fn continue_as_first_process() -> io::Result<()> {
    // SAFETY: this process has one thread, or the kernel would have refused it a user namespace.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => return Ok(()),
        child => Pid::from_raw(child),
    };
    // SAFETY: this branch never returns, so no owner of a descriptor uses it again. With the channel
    // closed here, standin notices if init dies.
    unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) };
    let _ = rustix::io::retry_on_intr(|| waitpid(child, WaitOptions::empty()));
    std::process::exit(0)
}
