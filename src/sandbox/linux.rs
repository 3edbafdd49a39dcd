//! Confinement on Linux, in namespaces of our own or in an engine's container.
//!
//! Either way the sandbox has a network with nothing but a loopback, and its first process is this
//! binary, started afresh so that it holds no secret. That process, [`init`], opens the proxy's
//! ports on the loopback and passes the sockets out. The proxy accepts on them and dials from the
//! host's network, so there is no route to guard and no relay to copy through.
//!
//! | outside | between | inside |
//! |---|---|---|
//! | `namespaces` or `container` starts the sandbox | `channel` | `layout`, `stubs`, `mounts`, `network`, `dns` furnish it |
//! | `session` and `terminal` stand for the command | | `restrictions` seals it, and `init` runs the command |
//! | | `watch` and `guard` keep the covers on | `git` keeps them out of commits |

mod advice;
mod channel;
mod container;
pub mod dns;
mod git;
mod guard;
mod init;
mod layout;
mod mounts;
mod namespaces;
mod network;
mod restrictions;
mod session;
mod sockets;
mod stubs;
mod terminal;
mod watch;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

pub(super) use self::namespaces::run as run_in_namespaces;
pub use self::{
    container::{Container, Engine},
    init::main as init,
    terminal::interject,
};

/// The hidden command that runs [`init`].
pub const INIT_COMMAND: &str = "sandbox-init";

/// The proxy, as the sandbox sees it. The loopback is the sandbox's own, so the port is free.
pub(super) const PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 19998);

/// The share folder, as the sandbox sees it.
pub(super) const SHARE: &str = "/run/standin";
