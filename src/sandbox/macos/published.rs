//! Keeps a published port to this machine.
//!
//! To Seatbelt, `localhost` is every address that the Mac has. So standin itself holds the port on
//! each of the others, and never listens: a server cannot take one of them, and a visitor from the
//! network finds standin's socket before a server's on 0.0.0.0.
#![allow(unsafe_code)]

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, TcpListener},
    ptr,
    time::Duration,
};

use socket2::{Domain, Socket, Type};
use tokio_util::task::AbortOnDropHandle;

/// How soon an address that is new, as on joining a network, is held too.
const RECHECK: Duration = Duration::from_secs(1);

/// Gives those of the ports that are free, and the task that holds them.
pub fn keep_local(mut ports: BTreeSet<u16>) -> io::Result<(BTreeSet<u16>, AbortOnDropHandle<()>)> {
    // The command may dial a published port, and must find no server there but its own.
    ports.retain(|port| {
        let is_taken = is_taken(*port);
        if is_taken {
            tracing::warn!("port {port} is in use on this machine, so it is not published");
        }
        !is_taken
    });
    let (wanted, mut held) = (ports.clone(), BTreeMap::new());
    hold(&wanted, &mut held)?;
    let holding = tokio::spawn(async move {
        while !wanted.is_empty() {
            tokio::time::sleep(RECHECK).await;
            // The next round tries again.
            let _ = hold(&wanted, &mut held);
        }
    });
    Ok((ports, AbortOnDropHandle::new(holding)))
}

/// macOS lets a port be bound both on one address and on all, so each is tried.
fn is_taken(port: u16) -> bool {
    let v4 = [Ipv4Addr::LOCALHOST, Ipv4Addr::UNSPECIFIED].map(|ip| SocketAddr::from((ip, port)));
    let v6 = [Ipv6Addr::LOCALHOST, Ipv6Addr::UNSPECIFIED].map(|ip| SocketAddr::from((ip, port)));
    let is_in_use = |error: io::Error| error.kind() == io::ErrorKind::AddrInUse;
    v4.into_iter().chain(v6).any(|address| TcpListener::bind(address).is_err_and(is_in_use))
}

fn hold(ports: &BTreeSet<u16>, held: &mut BTreeMap<SocketAddr, Socket>) -> io::Result<()> {
    for mut address in own_addresses()?.into_iter().filter(|it| !it.ip().is_loopback()) {
        for port in ports {
            address.set_port(*port);
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_reuse_address(cfg!(target_os = "macos"))?;
            // It fails if the address is held already, or is not yet usable.
            if socket.bind(&address.into()).is_ok() {
                held.insert(address, socket);
            }
        }
    }
    Ok(())
}

fn own_addresses() -> io::Result<Vec<SocketAddr>> {
    let (mut first, mut addresses) = (ptr::null_mut(), Vec::new());
    // SAFETY: the call gives a list that is valid until it is freed, in which each address is null
    // or of the type that its family names.
    unsafe {
        if libc::getifaddrs(&mut first) != 0 {
            return Err(io::Error::last_os_error());
        }
        for entry in std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
            match entry.ifa_addr.as_ref().map(|address| i32::from(address.sa_family)) {
                Some(libc::AF_INET) => {
                    let v4 = entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned();
                    addresses.push((v4.sin_addr.s_addr.to_ne_bytes(), 0).into());
                }
                Some(libc::AF_INET6) => {
                    let v6 = entry.ifa_addr.cast::<libc::sockaddr_in6>().read_unaligned();
                    let ip = v6.sin6_addr.s6_addr.into();
                    addresses.push(SocketAddrV6::new(ip, 0, 0, v6.sin6_scope_id).into());
                }
                _ => {}
            }
        }
        libc::freeifaddrs(first);
    }
    Ok(addresses)
}
