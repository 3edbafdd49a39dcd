//! Confinement on Linux, in namespaces of our own or in an engine's container.
//!
//! Either way the sandbox has a network with nothing but a loopback, and its first process is this
//! binary, started afresh so that it holds no secret. That process, [`init`], opens the proxy's
//! ports on the loopback and passes the sockets out. The proxy accepts on them and dials from the
//! host's network, so there is no route to guard and no relay to copy through.
//!
//! | outside | between | inside |
//! |---|---|---|
//! | `namespaces` or `../container` starts the sandbox | `../channel` | `layout`, `stubs`, `mounts`, `network`, `dns` furnish it |
//! | `../session` and `../terminal` stand for the command | | `restrictions` seals it, and `init` runs the command |
//! | | `watch` and `guard` keep the covers on | `git` keeps them out of commits |

pub(super) mod advice;
pub mod apparmor;
pub mod dns;
mod git;
mod guard;
mod init;
mod layout;
mod mounts;
mod namespaces;
mod network;
mod restrictions;
mod seccomp;
pub(super) mod sockets;
pub(super) mod watch;

pub(super) use self::{init::main as init, namespaces::run as run_in_namespaces};
use super::{
    channel::{self, INIT_COMMAND},
    places::{PROXY, SHARE},
    session, stubs,
};
