//! Filters of system calls, and the calls that one holds for init to answer (seccomp_unotify(2)).
#![allow(unsafe_code)]

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::fs::FileExt,
    },
};

use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// x86-64 has a second number for each call.
const X32_BIT: i64 = 0x4000_0000;

/// An argument's position, and how it compares with a value.
pub type Condition = (u8, SeccompCmpOp, i32);
/// A call's number, and what must all hold of its arguments.
pub type Pattern = (i64, Vec<Condition>);

/// Makes these calls fail, in this thread and all that it starts from now on.
pub fn refuse(error: Errno, calls: impl IntoIterator<Item = Pattern>) -> io::Result<()> {
    let refusal = SeccompAction::Errno(error.raw_os_error().cast_unsigned());
    compile(refusal, calls).and_then(|it| seccompiler::apply_filter(&it)).map_err(io::Error::other)
}

/// The filter also kills a program of another architecture, whose calls have other numbers.
fn compile(
    action: SeccompAction,
    calls: impl IntoIterator<Item = Pattern>,
) -> Result<BpfProgram, seccompiler::Error> {
    let mut rules = BTreeMap::<_, Vec<_>>::new();
    for (call, conditions) in calls {
        let conditions = conditions.into_iter().map(|(argument, comparison, value)| {
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value as u64)
        });
        let conditions = conditions.collect::<Result<Vec<_>, _>>()?;
        let rule = (!conditions.is_empty()).then(|| SeccompRule::new(conditions)).transpose()?;
        if cfg!(target_arch = "x86_64") {
            rules.entry(call | X32_BIT).or_default().extend(rule.clone());
        }
        rules.entry(call).or_default().extend(rule);
    }
    let architecture = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(rules, SeccompAction::Allow, action, architecture)?.try_into()?)
}

/// Once this is closed, each call that it would have held fails.
pub struct Listener {
    descriptor: OwnedFd,
    /// Before Linux 5.19, a signal ends a call that is being answered, and it may then be made again.
    pub calls_may_repeat: bool,
}

/// A call whose thread waits for an answer.
#[derive(Clone, Copy)]
pub struct Held {
    pub id: u64,
    pub thread: u32,
    pub number: i64,
    pub arguments: [u64; 6],
}

#[derive(Clone, Copy)]
pub enum Outcome {
    /// The kernel carries out the call. Its caller can have changed what the arguments point to.
    Proceed,
    /// The call returns this, and the kernel does nothing.
    Return(Result<i32, Errno>),
}

impl Listener {
    /// Holds these calls of this thread, and of all that it starts from now on.
    pub fn hold(calls: impl IntoIterator<Item = Pattern>) -> io::Result<Self> {
        // seccompiler has no name for this action, so another stands in for it.
        let filter = compile(SeccompAction::Trap, calls).map_err(io::Error::other)?;
        let instructions =
            filter.into_iter().map(|seccompiler::sock_filter { code, jt, jf, k }| {
                let is_trap = (code.into(), k) == (libc::BPF_RET, libc::SECCOMP_RET_TRAP);
                let k = if is_trap { libc::SECCOMP_RET_USER_NOTIF } else { k };
                libc::sock_filter { code, jt, jf, k }
            });
        let mut filter: Vec<_> = instructions.collect();
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        let install = |flags: libc::c_ulong| {
            let (mode, calls_may_repeat) = (libc::SECCOMP_SET_MODE_FILTER, flags == 0);
            let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
            // SAFETY: the call only reads `program` and its filter, which outlive it.
            let descriptor =
                match unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) } {
                    ..0 => return Err(io::Error::last_os_error()),
                    // SAFETY: the descriptor is new, so nothing else owns it.
                    new => unsafe { OwnedFd::from_raw_fd(new as i32) },
                };
            Ok(Self { descriptor, calls_may_repeat })
        };
        install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))
    }

    /// There is none if its caller has gone.
    pub fn next(&self) -> Option<Held> {
        // SAFETY: the structure holds only integers, and the kernel wants them zero.
        let mut held: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request writes one `seccomp_notif`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut held) }.ok()?;
        let number = i64::from(held.data.nr) & !X32_BIT;
        Some(Held { id: held.id, thread: held.pid, number, arguments: held.data.args })
    }

    pub fn answer(&self, id: u64, outcome: Outcome) {
        let (val, error, flags) = match outcome {
            Outcome::Proceed => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Outcome::Return(Ok(value)) => (value.into(), 0, 0),
            Outcome::Return(Err(errno)) => (0, -errno.raw_os_error(), 0),
        };
        let mut answer = libc::seccomp_notif_resp { id, val, error, flags };
        // SAFETY: the request reads one `seccomp_notif_resp`. It fails if the caller has gone.
        let _ = unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) };
    }

    /// Gives the caller a copy of `descriptor`, and says under which number.
    pub fn give(&self, held: &Held, descriptor: OwnedFd, cloexec: bool) -> Result<i32, Errno> {
        let mut gift = libc::seccomp_notif_addfd {
            id: held.id,
            flags: 0,
            srcfd: descriptor.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: if cloexec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
        };
        // SAFETY: the request reads one `seccomp_notif_addfd`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut gift) }
    }

    /// Fills `bytes` from the caller's memory.
    pub fn read(&self, held: &Held, at: u64, bytes: &mut [u8]) -> Result<(), Errno> {
        let ours = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let theirs = libc::iovec { iov_base: at as *mut _, ..ours };
        // SAFETY: the call writes only to `bytes`, within its length.
        let count = unsafe { libc::process_vm_readv(held.thread as i32, &ours, 1, &theirs, 1, 0) };
        // Docker's filter refuses that call, and this file is closed for an undumpable caller.
        let is_read = count.cast_unsigned() == bytes.len()
            || File::open(memory_of(held)).and_then(|it| it.read_exact_at(bytes, at)).is_ok();
        self.check_waiting(held.id)?;
        is_read.then_some(()).ok_or(Errno::FAULT)
    }

    pub fn write(&self, held: &Held, at: u64, bytes: &[u8]) -> Result<(), Errno> {
        let memory = File::options().write(true).open(memory_of(held));
        self.check_waiting(held.id)?;
        memory.and_then(|memory| memory.write_all_at(bytes, at)).map_err(|_| Errno::FAULT)
    }

    /// A copy of one of the caller's descriptors. Docker's default filter does not let us have it.
    pub fn take(&self, id: u64, thread: u32, descriptor: i32) -> Result<OwnedFd, Errno> {
        let status = fs::read(format!("/proc/{thread}/status")).map_err(|_| Errno::SRCH)?;
        let status = String::from_utf8_lossy(&status);
        let process = status.lines().find_map(|it| it.strip_prefix("Tgid:")?.trim().parse().ok());
        let process = process.and_then(Pid::from_raw).ok_or(Errno::SRCH)?;
        let process = pidfd_open(process, PidfdFlags::empty())?;
        self.check_waiting(id)?;
        pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty())
    }

    /// The number of a thread that has gone can pass to another, even to one of init's.
    fn check_waiting(&self, mut id: u64) -> Result<(), Errno> {
        // SAFETY: the request reads one `u64`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }.map(drop)
    }

    /// # Safety
    /// `T` must be the type that `request` takes.
    unsafe fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<i32, Errno> {
        // SAFETY: the caller has promised that.
        match unsafe { libc::ioctl(self.descriptor.as_raw_fd(), request, &raw mut *argument) } {
            ..0 => Err(last_error()),
            value => Ok(value),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

fn memory_of(held: &Held) -> String {
    format!("/proc/{}/mem", held.thread)
}

pub fn last_error() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}
