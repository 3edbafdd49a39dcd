//! Addresses to listen on. One is claimed first and opened later, so that a port in use stops the
//! start early, and nothing is accepted before the share folder is complete.

use std::{
    fmt, fs, io,
    net::{Ipv4Addr, SocketAddr},
    os::unix::{
        fs::{FileTypeExt, PermissionsExt},
        net::UnixStream,
    },
    path::PathBuf,
};

use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::{TcpListener, UnixListener};

use super::Failure;
use crate::proxy::Listener;

const BACKLOG: i32 = 4096;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

pub fn address(typed: &str) -> Result<Address, &'static str> {
    match typed.trim().strip_prefix("unix:") {
        Some(path) => Ok(Address::Unix(path.into())),
        None => tcp_address(typed).map(Address::Tcp),
    }
}

/// A port alone is on loopback.
pub fn tcp_address(typed: &str) -> Result<SocketAddr, &'static str> {
    let typed = typed.trim();
    let on_loopback = typed.strip_prefix("localhost:").unwrap_or(typed).parse::<u16>();
    let address =
        on_loopback.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| typed.parse());
    address.map_err(
        |_| "write an address and a port, such as 127.0.0.1:19998, 0.0.0.0:19998 or [::1]:19998",
    )
}

impl Address {
    pub fn tcp(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(address) => Some(*address),
            Self::Unix(_) => None,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

pub struct Claimed {
    socket: Socket,
    /// With the real port, if port 0 was asked for.
    pub address: Address,
    flag: &'static str,
}

impl Claimed {
    /// `flag` is the option with which the person can pick another address.
    pub fn new(address: &Address, flag: &'static str) -> Result<Self, Failure> {
        let (socket, address) =
            bind(address).map_err(|error| cannot_listen(address, flag, &error))?;
        Ok(Self { socket, address, flag })
    }

    pub fn open(self) -> Result<Listener, Failure> {
        Ok(match self.address {
            Address::Tcp(_) => Listener::Tcp(self.open_tcp()?),
            Address::Unix(_) => Listener::Unix(UnixListener::from_std(self.listen()?.into())?),
        })
    }

    pub fn open_tcp(self) -> Result<TcpListener, Failure> {
        Ok(TcpListener::from_std(self.listen()?.into())?)
    }

    fn listen(self) -> Result<Socket, Failure> {
        let opened = self.socket.set_nonblocking(true).and_then(|()| self.socket.listen(BACKLOG));
        opened.map_err(|error| cannot_listen(&self.address, self.flag, &error))?;
        Ok(self.socket)
    }
}

fn bind(address: &Address) -> io::Result<(Socket, Address)> {
    match address {
        Address::Tcp(wanted) => {
            let socket = Socket::new(Domain::for_address(*wanted), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.bind(&(*wanted).into())?;
            let bound = socket.local_addr()?.as_socket().unwrap_or(*wanted);
            Ok((socket, Address::Tcp(bound)))
        }
        Address::Unix(path) => {
            let is_socket =
                fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket());
            if is_socket
                && UnixStream::connect(path)
                    .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
            {
                fs::remove_file(path)?;
            }
            let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
            socket.bind(&SockAddr::unix(path)?)?;
            // A container's user is seldom ours. The folder decides who can reach the socket.
            fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
            Ok((socket, address.clone()))
        }
    }
}

fn cannot_listen(address: &Address, flag: &str, error: &io::Error) -> Failure {
    let fix = match error.kind() {
        io::ErrorKind::AddrInUse => "stop what uses it, or pick",
        _ => "pick",
    };
    Failure::new(format!("cannot listen on {address}: {error}: {fix} another address with {flag}"))
}
