//! The sandbox's network: a loopback, with the proxy's port, a resolver and a switchboard on it.
#![allow(unsafe_code)]

mod calls;
mod deputy;
mod doors;
mod names;
mod switchboard;

use std::{
    collections::BTreeSet,
    io,
    net::{Ipv4Addr, TcpListener, UdpSocket},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::mpsc,
    thread,
};

use ipnet::Ipv4Net;
use rustix::{
    net::{AddressFamily, SocketType},
    thread::{CapabilitySet, CapabilitySets, set_capabilities},
};

use self::{calls::Calls, doors::Doors, names::Names, switchboard::Switchboard};
use super::{PROXY, channel::Channel};
use crate::sandbox::error::{Attempt, Error};

/// What names resolve to (RFC 2544). It is outside 127/8 because `AI_ADDRCONFIG` finds no IPv4
/// address for any name on a machine that has only those.
pub const NAMESPACE_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);
/// In a container, init may not add an address.
pub const CONTAINER_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(127, 198, 0, 0), 15);

pub struct Network {
    outer_ends: [OwnedFd; 2],
    switchboard: Switchboard,
}

impl Network {
    pub fn open(range: Ipv4Net, forwarded: &BTreeSet<u16>) -> Result<Self, Error> {
        let proxy = TcpListener::bind(PROXY).to(format!("listen on {PROXY}"))?;
        let resolver = UdpSocket::bind((Ipv4Addr::LOCALHOST, 53)).to("listen for DNS queries")?;
        resolver.set_nonblocking(true).to("listen for DNS queries")?;
        let (outer, inner) = UnixStream::pair().to("open a line to the switchboard")?;
        let (line, names, mut doors) = (Channel::new(inner), Names::new(range), Doors::new());
        for port in forwarded {
            doors.forward(*port).to(format!("forward port {port}"))?;
        }
        let switchboard = Switchboard { line, resolver, names, doors };
        Ok(Self { outer_ends: [proxy.into(), outer.into()], switchboard })
    }

    /// Serves whatever this thread goes on to start. It gives what is for standin: the proxy's
    /// listener, and its end of the line to the switchboard.
    pub fn serve(self, needs_deputy: bool) -> Result<[OwnedFd; 2], Error> {
        let (switchboard, (hand_over, calls)) = (self.switchboard, mpsc::channel());
        // Started first, so that its own calls are not held, and it alone keeps its capabilities.
        let run = move || calls.recv().map(|calls| switchboard.run(calls));
        thread::Builder::new().spawn(run).to("start the switchboard")?;
        let none = CapabilitySet::empty();
        let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
        set_capabilities(None, sets).to("drop capabilities")?;
        let calls = match Calls::intercept(needs_deputy) {
            Err(error) if needs_deputy => return Err(error).to("guard the host's Unix sockets"),
            calls => calls,
        };
        hand_over.send(calls).map_err(io::Error::other).to("start the switchboard")?;
        Ok(self.outer_ends)
    }
}

/// Brings up a new namespace's loopback, and gives it all of [`NAMESPACE_RANGE`] too.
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
    configure(
        b"lo:0",
        libc::SIOCSIFADDR,
        address(Ipv4Addr::from_bits(NAMESPACE_RANGE.network().to_bits() + 1)),
    )?;
    configure(b"lo:0", libc::SIOCSIFNETMASK, address(NAMESPACE_RANGE.netmask()))
}
