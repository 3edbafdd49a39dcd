//! The sandbox's network: a loopback, with the proxy's ports and a resolver on it.
#![allow(unsafe_code)]

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket},
    os::fd::AsRawFd,
    thread,
};

use rustix::net::{AddressFamily, SocketType};

use super::{PROXY, dns};
use crate::sandbox::error::{Attempt, Error};

/// What every name resolves to (RFC 2544). It is outside 127/8 because `AI_ADDRCONFIG` finds no
/// IPv4 address for any name on a machine that has only those.
pub const NAMESPACE_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// In a container, init may not add an address.
pub const CONTAINER_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

pub const RESOLV_CONF: &str = "nameserver 127.0.0.1\n";

pub struct Ports {
    /// The proxy's port, 443 and 80.
    pub listeners: [TcpListener; 3],
    resolver: UdpSocket,
    address: Ipv4Addr,
}

impl Ports {
    pub fn open(address: Ipv4Addr) -> Result<Self, Error> {
        let listen = |at: SocketAddr| TcpListener::bind(at).to(format!("listen on {at}"));
        Ok(Self {
            listeners: [
                listen(PROXY)?,
                listen((address, 443).into())?,
                listen((address, 80).into())?,
            ],
            resolver: UdpSocket::bind((Ipv4Addr::LOCALHOST, 53)).to("listen for DNS queries")?,
            address,
        })
    }

    /// Closes this side's copies of the listeners, and answers queries from now on.
    pub fn into_resolver(self) -> io::Result<()> {
        let Self { resolver, address, .. } = self;
        thread::Builder::new().spawn(move || dns::serve(&resolver, address)).map(drop)
    }
}

/// Brings up a new namespace's loopback, and gives it [`NAMESPACE_ADDRESS`] too.
pub fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let configure = |name: &[u8], request, setting| {
        let mut interface = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: setting };
        for (slot, byte) in interface.ifr_name.iter_mut().zip(name) {
            *slot = *byte as libc::c_char;
        }
        // SAFETY: each request below reads one `ifreq`, whose name ends in a zero.
        match unsafe { libc::ioctl(socket.as_raw_fd(), request as _, &interface) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    let address = |address: Ipv4Addr| {
        // As in a `sockaddr_in`: the port's two bytes, then the address.
        let mut sa_data = [0; 14];
        sa_data[2..6].copy_from_slice(&address.octets().map(|byte| byte as libc::c_char));
        let sa_family = libc::AF_INET as libc::sa_family_t;
        libc::__c_anonymous_ifr_ifru { ifru_addr: libc::sockaddr { sa_family, sa_data } }
    };
    let up = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as libc::c_short };
    configure(b"lo", libc::SIOCSIFFLAGS, up)?;
    configure(b"lo:0", libc::SIOCSIFADDR, address(NAMESPACE_ADDRESS))?;
    configure(b"lo:0", libc::SIOCSIFNETMASK, address(Ipv4Addr::BROADCAST))
}

/// Joins a connection from the host to the sandbox's server, until both sides have finished.
pub fn join(visitor: &TcpStream, port: u16) -> io::Result<()> {
    let loopback = [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
    let server = TcpStream::connect::<&[SocketAddr]>(&loopback)?;
    let copy = |mut from: &TcpStream, mut to: &TcpStream| {
        to.set_nodelay(true)?;
        let copied = io::copy(&mut from, &mut to);
        to.shutdown(if copied.is_ok() { Shutdown::Write } else { Shutdown::Both })
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || copy(visitor, &server))?;
        copy(&server, visitor)
    })
}
