//! Where a sandbox's first process begins. It is this binary, started afresh so that it holds no secret.

use std::{
    io,
    os::{fd::AsFd, unix::net::UnixStream},
    path::Path,
    sync::Arc,
};

use super::{
    channel::{Channel, InitOrders, Place},
    macos,
};

/// The channel is the socket at `socket`, or else standard input. Call this with one thread only.
pub fn main(socket: Option<&Path>) -> io::Result<()> {
    let stream = match socket {
        Some(path) => UnixStream::connect(path)?,
        None => io::stdin().as_fd().try_clone_to_owned()?.into(),
    };
    let channel = Arc::new(Channel::new(stream));
    let (plan, streams) = channel.receive::<InitOrders>()?;
    match plan.place {
        Place::Seatbelt => macos::keep(&channel, plan, streams),
        #[cfg(target_os = "linux")]
        _ => super::linux::init(&channel, plan, streams),
        #[cfg(not(target_os = "linux"))]
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}
