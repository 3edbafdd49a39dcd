//! The sandbox's side of things: the folder it is given, and the confinement of `standin run`.
//!
//! A [`Job`] says what to run, and its [`View`] what that sees of the host. [`Confinement::run`] runs it so that the
//! proxy is its only way out, or fails before the command has started.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "some of it only Linux needs"))]

mod channel;
mod child;
mod command;
mod container;
mod error;
mod init;
mod line;
#[cfg(target_os = "linux")]
pub mod linux;
mod macos;
mod places;
mod ports;
mod session;
pub mod share;
mod signals;
pub mod ssh;
mod starting_environment;
mod stubs;
mod terminal;
pub mod variables;
pub mod view;
pub mod wrapped;

use std::{
    ffi::OsString,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    pin::Pin,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use socket2::Socket;

pub use self::{
    channel::INIT_COMMAND,
    container::{Container, Engine, sidecar::main as sidecar},
    error::Error,
    init::main as init,
    ports::{Operator, PortError, Ports, Publication, parse_port},
    starting_environment::wipe_starting_environment,
    terminal::interject,
    view::View,
};
use self::{error::Attempt, macos::Seatbelt, variables::Variables};

/// How long a command has to obey SIGTERM once its time is up.
const GRACE: Duration = Duration::from_secs(3);

pub struct Job {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub variables: Variables,
    pub view: View,
    /// The share folder, as the host sees it.
    pub share: PathBuf,
    /// Completes when the command's time is up.
    pub expiry: Pin<Box<dyn Future<Output = ()>>>,
}

pub enum Confinement {
    #[cfg(target_os = "linux")]
    Namespaces,
    Container(Container),
    /// macOS's `sandbox-exec`. The command shares the host's loopback, where the proxy listens.
    Seatbelt(Seatbelt),
    Unconfined(TcpListener),
}

/// The sockets on which the sandbox's connections arrive.
#[derive(Default)]
pub struct Entrances {
    /// Listeners, of TCP or of a Unix socket.
    pub proxy: Vec<Socket>,
    /// Brings the connections of clients that ignore the proxy variables.
    pub line: Option<line::Line>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(u8),
    Killed { signal: u8 },
    Expired,
}

impl Confinement {
    pub fn native() -> Result<Self, Error> {
        match macos::sandbox_exec() {
            Some(program) => Seatbelt::new(program).map(Self::Seatbelt),
            #[cfg(target_os = "linux")]
            None => Ok(Self::Namespaces),
            #[cfg(not(target_os = "linux"))]
            None => Err(Error::NoSandboxExec),
        }
    }

    pub fn unconfined() -> Result<Self, Error> {
        listen_on_loopback().map(Self::Unconfined)
    }

    pub fn shares_loopback(&self) -> bool {
        matches!(self, Self::Seatbelt(_) | Self::Unconfined(_))
    }

    /// What a client must show the proxy, where others could reach its port.
    pub fn token(&self) -> Option<&str> {
        match self {
            Self::Seatbelt(seatbelt) => Some(&seatbelt.token),
            _ => None,
        }
    }

    /// Where the command finds the proxy, and the share folder that the host has at `share`.
    pub fn whereabouts<'a>(&'a self, share: &'a Path) -> Result<(SocketAddr, &'a Path), Error> {
        match self {
            Self::Seatbelt(seatbelt) => Ok((seatbelt.proxy, &seatbelt.share_link)),
            Self::Unconfined(listener) => {
                Ok((listener.local_addr().to("find the proxy's port")?, share))
            }
            _ => Ok((places::PROXY, Path::new(places::SHARE))),
        }
    }

    /// Runs the job to its end. `serve` is called once, as the command starts.
    pub async fn run(
        self,
        job: Job,
        ports: &Ports,
        serve: impl FnOnce(Entrances) -> std::io::Result<()>,
    ) -> Result<Ending, Error> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Namespaces => linux::run_in_namespaces(job, serve).await,
            Self::Container(container) => container.run(job, serve).await,
            Self::Seatbelt(seatbelt) => seatbelt.run(job, ports.settle(), serve).await,
            Self::Unconfined(_) if job.view.boundary.is_set() => {
                Err(error::BoundaryError::Unenforced.into())
            }
            Self::Unconfined(proxy) => {
                child::run(job, || serve(Entrances { proxy: vec![proxy.into()], line: None })).await
            }
        }
    }
}

impl Ending {
    const INTERRUPTED: Self = Self::Killed { signal: libc::SIGINT as u8 };

    /// The status that a shell would report.
    pub fn status(self) -> u8 {
        match self {
            Self::Exited(status) => status,
            Self::Killed { signal } => signal.saturating_add(128),
            Self::Expired => 124,
        }
    }

    /// Dies of SIGINT if the command did. After a plain exit, a shell's loop would carry on.
    pub fn share_interrupt(self) {
        if self == Self::INTERRUPTED {
            let _ = signal_hook::low_level::emulate_default_handler(libc::SIGINT);
        }
    }

    fn of(status: std::process::ExitStatus) -> Self {
        use std::os::unix::process::ExitStatusExt;
        match (status.code(), status.signal()) {
            (Some(code), _) => Self::Exited(code as u8),
            (None, signal) => Self::Killed { signal: signal.unwrap_or(libc::SIGKILL) as u8 },
        }
    }
}

fn listen_on_loopback() -> Result<TcpListener, Error> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).to("listen on the loopback")
}
