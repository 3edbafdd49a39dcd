//! What init does on macOS. It stays outside the profile, where the command cannot signal it, gives
//! the command a session and a terminal of its own, and ends it when standin has gone.
#![allow(unsafe_code)]

use std::{
    ffi::OsString,
    fs, io,
    os::{
        fd::{AsFd, OwnedFd, RawFd},
        unix::ffi::OsStringExt,
    },
    sync::Arc,
};

use super::profile::TERMINAL;
use crate::sandbox::{
    channel::{Channel, InitOrders, Report},
    command,
    error::{Attempt, Error},
};

pub fn keep(channel: &Arc<Channel>, mut plan: InitOrders, streams: Vec<OwnedFd>) -> io::Result<()> {
    let (outer_end, terminal) = match prepare(&mut plan) {
        Ok(terminal) => terminal.unzip(),
        Err(error) => return channel.send(&Report::Unready { cause: error.to_string() }, &[]),
    };
    let ready = Report::Ready;
    channel.send(&ready, outer_end.as_ref().map(AsFd::as_fd).as_slice())?;
    drop(outer_end);
    command::run(channel, plan, streams, terminal)
}

/// Gives the terminal's outer and inner end, if there is to be one, and names it to the profile.
fn prepare(plan: &mut InitOrders) -> Result<Option<(OwnedFd, OwnedFd)>, Error> {
    rustix::process::setsid().to("leave the caller's terminal")?;
    let terminal = plan.on_terminal.contains(&true).then(command::open_terminal).transpose();
    let terminal = terminal.to("open a terminal")?;
    let name = terminal.as_ref().map(|(outer, _)| rustix::pty::ptsname(outer, Vec::new()));
    let name = name.transpose().to("name the terminal")?.unwrap_or(c"/dev/null".into());
    let definition = [format!("-D{TERMINAL}=").as_bytes(), name.as_bytes()].concat();
    plan.arguments.insert(0, OsString::from_vec(definition));
    close_on_exec().to("close inherited descriptors")?;
    Ok(terminal)
}

/// Seatbelt judges only the opening of a file, so a descriptor that was left open would lead past it.
fn close_on_exec() -> io::Result<()> {
    for entry in fs::read_dir("/dev/fd")? {
        let number = entry?.file_name().to_str().and_then(|name| name.parse::<RawFd>().ok());
        if let Some(descriptor) = number.filter(|number| *number > libc::STDERR_FILENO) {
            // SAFETY: the call takes no pointer, and closes nothing before an exec.
            if unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) } != 0 {
                return Err(io::Error::last_os_error());
            }
        }
    }
    Ok(())
}
