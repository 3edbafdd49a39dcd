//! Sees the sandbox's calls of `connect` before the kernel acts on them (seccomp_unotify(2)).
//!
//! No other way shows the port of a dial to a process with no privilege. Nothing is enforced here:
//! a call that is missed or misread goes ahead in a network that leads nowhere.
#![allow(unsafe_code)]

use std::{
    fs::{self, File},
    io,
    mem::offset_of,
    net::{IpAddr, SocketAddr},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::fs::FileExt,
    },
};

use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};

use crate::sandbox::line::Call;

pub struct Calls(OwnedFd);

#[derive(Clone, Copy)]
pub enum Outcome {
    /// The kernel carries out the call.
    Proceed,
    /// The call returns this, and the kernel does nothing.
    Return(Result<(), Errno>),
}

impl Calls {
    /// Holds the calls of this thread and of all that it starts from now on.
    pub fn intercept() -> io::Result<Self> {
        let instruction = |code: u32, k, jt, jf| libc::sock_filter { code: code as u16, jt, jf, k };
        let load = |offset: usize| instruction(libc::BPF_LD | libc::BPF_ABS, offset as u32, 0, 0);
        let skip_if = |value: usize, equal, unequal| {
            instruction(libc::BPF_JMP | libc::BPF_JEQ, value as u32, equal, unequal)
        };
        // A filter cannot read the address, but its length rules out most Unix sockets.
        let mut filter = [
            load(offset_of!(libc::seccomp_data, nr)),
            skip_if(libc::SYS_connect as usize, 0, 5),
            load(offset_of!(libc::seccomp_data, args) + 2 * size_of::<u64>()),
            skip_if(size_of::<libc::sockaddr_in>(), 2, 0),
            skip_if(size_of::<libc::sockaddr_in6>(), 1, 0),
            skip_if(size_of::<libc::sockaddr_storage>(), 0, 1),
            instruction(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0, 0),
            instruction(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
        ];
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        let install = |flags: libc::c_ulong| {
            let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
            let mode = libc::SECCOMP_SET_MODE_FILTER;
            // SAFETY: the call only reads `program` and its filter, which outlive it.
            match unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) } {
                ..0 => Err(io::Error::last_os_error()),
                // SAFETY: the descriptor is new, so nothing else owns it.
                listener => Ok(Self(unsafe { OwnedFd::from_raw_fd(listener as i32) })),
            }
        };
        // From Linux 5.19, a signal need not interrupt a call that is being answered.
        install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))
    }

    /// Takes the next call. It lets all go on by themselves but TCP to a `wanted` address.
    pub fn next(&self, wanted: impl Fn(IpAddr) -> bool) -> Option<Call> {
        // SAFETY: the structure holds only integers, and the kernel wants them zero.
        let mut held: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request writes one `seccomp_notif`.
        if unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut held) } < 0
        {
            return None;
        }
        let (id, thread, [socket, address, ..]) = (held.id, held.pid, held.data.args);
        let call = read_address(thread, address)
            .filter(|to| to.port() != 0 && wanted(to.ip()))
            .map(|to| Call { id, thread, socket: socket as i32, to })
            .filter(is_tcp);
        if call.is_none() {
            self.answer(id, Outcome::Proceed);
        }
        call
    }

    pub fn answer(&self, id: u64, outcome: Outcome) {
        let (error, flags) = match outcome {
            Outcome::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Outcome::Return(result) => (result.err().map_or(0, |errno| -errno.raw_os_error()), 0),
        };
        let mut answer = libc::seccomp_notif_resp { id, val: 0, error, flags };
        // SAFETY: the request reads one `seccomp_notif_resp`. It fails if the caller has gone.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) };
    }
}

impl AsFd for Calls {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The caller's own socket. Docker's default filter does not let us have it.
pub fn socket_of(call: &Call) -> io::Result<OwnedFd> {
    let status = fs::read(format!("/proc/{}/status", call.thread))?;
    let status = String::from_utf8_lossy(&status);
    let process = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
    let process = process.and_then(Pid::from_raw).ok_or(io::ErrorKind::InvalidData)?;
    let process = pidfd_open(process, PidfdFlags::empty())?;
    Ok(pidfd_getfd(process, call.socket, PidfdGetfdFlags::empty())?)
}

/// Reads a `sockaddr_in` or `sockaddr_in6`.
fn read_address(thread: u32, at: u64) -> Option<SocketAddr> {
    let mut bytes = [0; 24];
    File::open(format!("/proc/{thread}/mem")).ok()?.read_at(&mut bytes, at).ok()?;
    let ip = match i32::from(u16::from_ne_bytes(*bytes.first_chunk()?)) {
        libc::AF_INET => IpAddr::from(*bytes[4..].first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*bytes.last_chunk::<16>()?),
        _ => return None,
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_be_bytes([bytes[2], bytes[3]])))
}

/// The C library connects a UDP socket to each address that it looks up, only to rank them.
fn is_tcp(call: &Call) -> bool {
    let path = format!("/proc/{}/fd/{}", call.thread, call.socket);
    let mut protocol = [0; 32];
    rustix::fs::getxattr(path, "system.sockprotoname", &mut protocol).is_ok()
        && (protocol.starts_with(b"TCP") || protocol.starts_with(b"MPTCP"))
}
