//! The sandbox's first process. It seals the sandbox, starts the command, and stands between it
//! and standin. When it exits, the kernel kills whatever is left.
#![allow(unsafe_code)]

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use rustix::process;

use super::{
    channel::{Channel, InitOrders, Place, Report},
    git, namespaces,
    network::{CONTAINER_RANGE, Network},
    restrictions,
};
use crate::sandbox::{
    command::{self, open_terminal},
    error::{Attempt, Error},
};

/// Call this with one thread only.
pub fn main(channel: &Arc<Channel>, plan: InitOrders, streams: Vec<OwnedFd>) -> io::Result<()> {
    let (outer_ends, terminal) = match seal(&plan) {
        Ok(sealed) => sealed,
        Err(error) => {
            let is_forbidden = matches!(&error, Error::Failed { source, .. }
                if source.kind() == io::ErrorKind::PermissionDenied);
            let report = Report::Unconfinable { cause: error.to_string(), is_forbidden };
            return channel.send(&report, &[]);
        }
    };
    // Dropped as this function returns, which removes the marks.
    let _marks = match git::mark(&plan.view, &plan.variables) {
        Ok(marks) => marks,
        Err(error) => return channel.send(&Report::Unready { cause: error.to_string() }, &[]),
    };
    let (outer_end, terminal) = terminal.unzip();
    let descriptors = Vec::from_iter(outer_ends.iter().chain(&outer_end).map(AsFd::as_fd));
    channel.send(&Report::Ready, &descriptors)?;
    drop((outer_ends, outer_end));
    command::run(channel, plan, streams, terminal)
}

/// The outer and inner end.
type Terminal = (OwnedFd, OwnedFd);

/// Returns standin's ends of the sandbox's network, and its terminal if it is to have one.
fn seal(plan: &InitOrders) -> Result<([OwnedFd; 2], Option<Terminal>), Error> {
    let network = match &plan.place {
        Place::Host { share } => namespaces::enter(&plan.view, share, &plan.variables)?,
        _ => Network::open(CONTAINER_RANGE, &plan.view.forwarded)?,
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
    // An engine's own filter does not let init act for another process.
    let needs_deputy =
        matches!(plan.place, Place::Host { .. }) && !restrictions::can_seal_sockets();
    Ok((network.serve(needs_deputy)?, terminal))
}
