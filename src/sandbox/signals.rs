//! The signals that `run` catches on its command's behalf.
#![allow(unsafe_code)]

use std::{future::poll_fn, mem, ptr, task::Poll};

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

use super::error::{Attempt, Error};

/// What would end standin, and is meant for the command.
pub const FORWARDED: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

/// Init may be on another system, whose numbers differ.
pub fn name(signal: Signal) -> String {
    signal_hook::low_level::signal_name(signal.as_raw()).unwrap_or_default().to_owned()
}

/// One of those that standin passes on.
pub fn named(wanted: &str) -> Option<Signal> {
    FORWARDED
        .into_iter()
        .chain([Signal::TSTP, Signal::WINCH])
        .find(|signal| name(*signal) == wanted)
}

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Leaves alone a signal that is ignored, as under `nohup`, so that the command inherits that.
    pub fn catch(signals: impl IntoIterator<Item = Signal>) -> Result<Self, Error> {
        let wanted =
            signals.into_iter().filter(|signal| action(*signal).sa_sigaction != libc::SIG_IGN);
        let caught = wanted.map(|signal| {
            Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw())).to("catch signals")?))
        });
        caught.collect::<Result<_, _>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut caught = self.0.iter_mut();
            caught
                .find_map(|(signal, stream)| {
                    stream.poll_recv(context).is_ready().then_some(*signal)
                })
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

pub enum Disposition {
    Default,
    Ignored,
}

/// Runs `work` while `signal` has this effect on the process, even if it is caught.
pub fn with<T>(signal: Signal, disposition: Disposition, work: impl FnOnce() -> T) -> T {
    let saved = action(signal);
    let handler = match disposition {
        Disposition::Default => libc::SIG_DFL,
        Disposition::Ignored => libc::SIG_IGN,
    };
    // SAFETY: neither action runs any of our code.
    unsafe { libc::signal(signal.as_raw(), handler) };
    let result = work();
    // SAFETY: this puts back the very action that the kernel reported above.
    unsafe { libc::sigaction(signal.as_raw(), &saved, ptr::null_mut()) };
    result
}

fn action(signal: Signal) -> libc::sigaction {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut current = mem::zeroed();
        libc::sigaction(signal.as_raw(), ptr::null(), &mut current);
        current
    }
}
