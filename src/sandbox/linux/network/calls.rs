//! Sees the sandbox's calls of `connect` before the kernel acts on them.
//!
//! No other way shows the port of a dial to a process with no privilege. That enforces nothing: a
//! call that is missed or misread goes ahead in a network that leads nowhere. Where there is a
//! [`Deputy`], no `connect` goes ahead by itself.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, SocketAddr},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

use rustix::io::Errno;
use seccompiler::SeccompCmpOp;

use super::deputy::{self, Connect, Deputy};
use crate::sandbox::{
    line::Call,
    linux::seccomp::{Held, Listener, Outcome},
};

pub struct Calls {
    listener: Arc<Listener>,
    deputy: Option<Deputy>,
    /// What the deputy is to carry out once the switchboard agrees.
    undecided: BTreeMap<u64, Connect>,
}

impl Calls {
    /// Holds the calls of this thread and of all that it starts from now on.
    pub fn intercept(needs_deputy: bool) -> io::Result<Self> {
        // A filter cannot read the address, but its length rules out most Unix sockets.
        let lengths = [
            size_of::<libc::sockaddr_in>(),
            size_of::<libc::sockaddr_in6>(),
            size_of::<libc::sockaddr_storage>(),
        ];
        let dials = lengths.map(|it| (libc::SYS_connect, vec![(2, SeccompCmpOp::Eq, it as i32)]));
        let held = if needs_deputy { deputy::calls() } else { dials.into() };
        let listener = Arc::new(Listener::hold(held)?);
        let deputy = needs_deputy.then(|| Deputy::new(listener.clone())).transpose()?;
        Ok(Self { listener, deputy, undecided: BTreeMap::new() })
    }

    /// Takes the next call. It lets all go on but TCP to a `wanted` address.
    pub fn next(&mut self, wanted: impl Fn(IpAddr) -> bool) -> Option<Call> {
        let held @ Held { id, thread, arguments: [socket, ..], .. } = self.listener.next()?;
        if let Some(deputy) = &mut self.deputy {
            self.undecided.insert(id, deputy.take(&held)?);
        }
        let call = (self.address(&held))
            .filter(|to| to.port() != 0 && wanted(to.ip()))
            .map(|to| Call { id, thread, socket: socket as i32, to })
            .filter(is_tcp);
        if call.is_none() {
            self.answer(id, Outcome::Proceed);
        }
        call
    }

    pub fn answer(&mut self, id: u64, outcome: Outcome) {
        match (self.undecided.remove(&id), &mut self.deputy, outcome) {
            (Some(connect), Some(deputy), Outcome::Proceed) => deputy.carry_out(connect),
            (None, Some(_), _) => {}
            _ => self.listener.answer(id, outcome),
        }
    }

    /// The caller's own socket.
    pub fn socket_of(&self, call: &Call) -> Result<OwnedFd, Errno> {
        self.listener.take(call.id, call.thread, call.socket)
    }

    /// Reads a `sockaddr_in` or `sockaddr_in6`.
    fn address(&self, held: &Held) -> Option<SocketAddr> {
        let (mut bytes, [_, at, length, ..]) = ([0; 24], held.arguments);
        self.listener.read(held, at, &mut bytes[..(length as u32).min(24) as usize]).ok()?;
        let ip = match i32::from(u16::from_ne_bytes(*bytes.first_chunk()?)) {
            libc::AF_INET => IpAddr::from(*bytes[4..].first_chunk::<4>()?),
            libc::AF_INET6 => IpAddr::from(*bytes.last_chunk::<16>()?),
            _ => return None,
        };
        Some(SocketAddr::new(ip.to_canonical(), u16::from_be_bytes([bytes[2], bytes[3]])))
    }
}

impl AsFd for Calls {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

/// The C library connects a UDP socket to each address that it looks up, only to rank them.
fn is_tcp(call: &Call) -> bool {
    let path = format!("/proc/{}/fd/{}", call.thread, call.socket);
    let mut protocol = [0; 32];
    rustix::fs::getxattr(path, "system.sockprotoname", &mut protocol).is_ok()
        && (protocol.starts_with(b"TCP") || protocol.starts_with(b"MPTCP"))
}
