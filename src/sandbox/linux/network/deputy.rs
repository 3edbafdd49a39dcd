//! Keeps the host's Unix sockets out of reach where Landlock cannot, before Linux 7.1.
//!
//! Checking a call and letting it proceed would not do: another thread can change its address or its
//! descriptor in between. So init makes every `connect` itself, with its own copy of both, and to a
//! socket file only through a descriptor that it has found to be the sandbox's own. A datagram
//! socket could send to any file with no `connect`, so the sandbox gets none.
#![allow(unsafe_code)]

use std::{
    ffi::OsStr,
    fs, io,
    num::NonZeroUsize,
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
    sync::Arc,
    thread,
};

use lru::LruCache;
use rustix::{
    fs::{AtFlags, Mode, OFlags, StatxFlags, fstat},
    io::Errno,
    net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt},
};
use seccompiler::SeccompCmpOp;

use crate::sandbox::linux::{
    SHARE,
    seccomp::{self, Held, Listener, Outcome, Pattern},
};

/// With the doors, within the usual limit of 1,024 descriptors. The longest unused is forgotten.
const MAX_OWN_FILES: NonZeroUsize = NonZeroUsize::new(512).unwrap();
/// Opens the file to which a Unix socket is bound (linux/un.h).
const SIOCUNIXFILE: libc::Ioctl = 0x89E0;
/// The bits of a socket's type that are not flags.
const TYPE_MASK: u64 = 0xf;

pub struct Deputy {
    listener: Arc<Listener>,
    /// The files on which the sandbox has listened, by device and inode. Each is kept open, so that
    /// its inode cannot pass to a socket of the host's.
    own_files: LruCache<(u64, u64), OwnedFd>,
    /// The share folder is read-only, so any socket on its mount is standin's own.
    share_mount: u64,
}

/// A `connect` that its caller can no longer change.
pub struct Connect {
    held: Held,
    socket: OwnedFd,
    address: Vec<u8>,
}

/// The calls that a deputy must be given.
pub fn calls() -> Vec<Pattern> {
    // The kernel takes a raw Unix socket for a datagram one.
    let datagrams = |call| {
        [libc::SOCK_DGRAM, libc::SOCK_RAW].map(|kind| {
            let of_kind = (1, SeccompCmpOp::MaskedEq(TYPE_MASK), kind);
            (call, vec![(0, SeccompCmpOp::Eq, libc::AF_UNIX), of_kind])
        })
    };
    let all = [libc::SYS_connect, libc::SYS_listen].map(|call| (call, Vec::new()));
    [all, datagrams(libc::SYS_socket), datagrams(libc::SYS_socketpair)].concat()
}

impl Deputy {
    pub fn new(listener: Arc<Listener>) -> io::Result<Self> {
        let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
        if scope.is_ok_and(|scope| scope.trim() == "3") {
            let cause = "before Linux 7.1, that needs kernel.yama.ptrace_scope below 3";
            return Err(io::Error::other(cause));
        }
        let share_mount = mount_of(fs::File::open(SHARE)?)?;
        Ok(Self { listener, own_files: LruCache::new(MAX_OWN_FILES), share_mount })
    }

    /// Answers the call, unless it is a `connect` that could be read.
    pub fn take(&mut self, held: &Held) -> Option<Connect> {
        let outcome = match held.number {
            libc::SYS_connect => match self.copy(held) {
                Ok(connect) => return Some(connect),
                Err(errno) => Outcome::Return(Err(errno)),
            },
            libc::SYS_listen => {
                // Most sockets have no file.
                let _ = self.note_own_file(held);
                Outcome::Proceed
            }
            _ => Outcome::Return(self.replace_datagram_socket(held)),
        };
        self.listener.answer(held.id, outcome);
        None
    }

    pub fn carry_out(&mut self, connect: Connect) {
        let (id, listener) = (connect.held.id, self.listener.clone());
        let started = self.vetted_file(&connect).and_then(|file| {
            let finish = move || {
                let result = match connect.make(file) {
                    Err(Errno::ISCONN) if listener.calls_may_repeat => Ok(()),
                    result => result,
                };
                listener.answer(id, Outcome::Return(result.map(|()| 0)));
            };
            // It blocks while a server's queue is full.
            thread::Builder::new().spawn(finish).map_err(|_| Errno::NOMEM)
        });
        if let Err(errno) = started {
            self.listener.answer(id, Outcome::Return(Err(errno)));
        }
    }

    fn socket_of(&self, held: &Held) -> Result<OwnedFd, Errno> {
        self.listener.take(held.id, held.thread, held.arguments[0] as i32)
    }

    fn copy(&self, held: &Held) -> Result<Connect, Errno> {
        let (socket, length) = (self.socket_of(held)?, held.arguments[2] as u32 as usize);
        if length > size_of::<libc::sockaddr_storage>() {
            return Err(Errno::INVAL);
        }
        let mut address = vec![0; length];
        self.listener.read(held, held.arguments[1], &mut address)?;
        Ok(Connect { held: *held, socket, address })
    }

    /// The file that the address names, if it names one.
    fn vetted_file(&mut self, connect: &Connect) -> Result<Option<OwnedFd>, Errno> {
        // An abstract name starts with a zero, and is looked up in the sandbox's own network.
        let name = connect.address.get(size_of::<libc::sa_family_t>()..).unwrap_or_default();
        let path = name.split(|byte| *byte == 0).next().unwrap_or_default();
        if path.is_empty() || sockopt::socket_domain(&connect.socket)? != AddressFamily::UNIX {
            return Ok(None);
        }
        let (path, caller) = (Path::new(OsStr::from_bytes(path)), connect.held.thread.to_string());
        let caller = Path::new("/proc").join(caller);
        // A long path is often shortened through a descriptor of the caller's.
        let path = match (path.strip_prefix("/proc/self"), path.strip_prefix("/dev/fd")) {
            (Ok(rest), _) => caller.join(rest),
            (_, Ok(rest)) => caller.join("fd").join(rest),
            _ => caller.join("cwd").join(path),
        };
        let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        if self.own_files.get(&identity(&file)?).is_some() || mount_of(&file)? == self.share_mount {
            Ok(Some(file))
        } else {
            // As for a file that an earlier run left behind, which programs know to clear away.
            Err(Errno::CONNREFUSED)
        }
    }

    fn note_own_file(&mut self, held: &Held) -> Result<(), Errno> {
        let socket = self.socket_of(held)?;
        if sockopt::socket_domain(&socket)? != AddressFamily::UNIX {
            return Ok(());
        }
        // SAFETY: the request takes no argument. The kernel refuses it for a socket made outside.
        let file = match unsafe { libc::ioctl(socket.as_raw_fd(), SIOCUNIXFILE) } {
            ..0 => return Err(seccomp::last_error()),
            // SAFETY: the descriptor is new, so nothing else owns it.
            new => unsafe { OwnedFd::from_raw_fd(new) },
        };
        let is_removed = |file: &OwnedFd| fstat(file).is_ok_and(|it| it.st_nlink == 0);
        let removed = self.own_files.iter().filter(|(_, file)| is_removed(file));
        for key in removed.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.own_files.pop(&key);
        }
        self.own_files.put(identity(&file)?, file);
        Ok(())
    }

    /// A sequenced-packet socket also keeps messages apart, so it does for a pair, and for the
    /// programs that want any socket to ask about network interfaces.
    fn replace_datagram_socket(&self, held: &Held) -> Result<i32, Errno> {
        let asked = SocketFlags::from_bits_retain((held.arguments[1] & !TYPE_MASK) as u32);
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let flags = asked | SocketFlags::CLOEXEC;
        let give = |socket| self.listener.give(held, socket, asked == flags);
        if held.number == libc::SYS_socket {
            return give(net::socket_with(family, kind, flags, None)?);
        }
        let (first, second) = net::socketpair(family, kind, flags, None)?;
        let numbers = [give(first)?, give(second)?].map(i32::to_ne_bytes);
        self.listener.write(held, held.arguments[3], numbers.as_flattened()).map(|()| 0)
    }
}

impl Connect {
    fn make(self, file: Option<OwnedFd>) -> Result<(), Errno> {
        if let Some(file) = file {
            let path = format!("/proc/self/fd/{}", file.as_raw_fd());
            return net::connect(&self.socket, &SocketAddrUnix::new(path)?);
        }
        let (address, length) = (self.address.as_ptr().cast(), self.address.len() as u32);
        // SAFETY: the kernel copies `length` bytes from `address`, which has that many.
        match unsafe { libc::connect(self.socket.as_raw_fd(), address, length) } {
            0 => Ok(()),
            _ => Err(seccomp::last_error()),
        }
    }
}

fn identity(file: &OwnedFd) -> Result<(u64, u64), Errno> {
    fstat(file).map(|file| (file.st_dev, file.st_ino))
}

fn mount_of(file: impl AsFd) -> Result<u64, Errno> {
    rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).map(|it| it.stx_mnt_id)
}
