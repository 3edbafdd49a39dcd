//! The thread of init that puts the sandbox's dials through to standin.
//!
//! A client looks up a name, and gets an address that stands for it. When it calls `connect`, the
//! switchboard asks standin whether that name and port are expected. If so, it listens there just in
//! time, and passes the connection out. It holds no rule, so it needs no word of a new one.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpStream, UdpSocket},
    os::fd::{AsFd, OwnedFd},
    thread,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    net::{AddressFamily, sockopt},
};

use super::{
    calls::Calls,
    doors::{self, Doors},
    names::Names,
};
use crate::{
    policy::{Authority, Host},
    sandbox::{
        line::{Call, Event, Request},
        linux::{channel::Channel, dns, seccomp::Outcome},
    },
};

/// These are open from a name's look-up, whatever the policy says. So a refusal can be explained in
/// HTTP, and a program whose calls cannot be read still reaches the web.
const WEB_PORTS: [u16; 2] = [443, 80];

pub struct Switchboard {
    pub line: Channel,
    pub resolver: UdpSocket,
    pub names: Names,
    pub doors: Doors,
}

#[derive(Clone, Copy)]
enum Source {
    Door(SocketAddr),
    Line,
    Resolver,
    Calls,
}

impl Switchboard {
    /// Returns when standin has gone.
    pub fn run(mut self, calls: io::Result<Calls>) -> io::Result<()> {
        if let Err(error) = &calls {
            self.line.send(&Event::Deaf { cause: error.to_string() }, &[])?;
        }
        let mut calls = calls.ok();
        loop {
            for source in self.wait(calls.as_ref())? {
                match (source, calls.as_mut()) {
                    (Source::Door(at), _) => self.pass_out(at)?,
                    (Source::Line, calls) => self.obey(calls)?,
                    (Source::Resolver, _) => self.resolve(),
                    (Source::Calls, Some(calls)) => self.take_call(calls)?,
                    (Source::Calls, None) => {}
                }
            }
        }
    }

    fn wait(&mut self, calls: Option<&Calls>) -> io::Result<Vec<Source>> {
        let patience = Timespec { tv_sec: doors::PATIENCE.as_secs().cast_signed(), tv_nsec: 0 };
        let timeout = self.doors.close_overdue().then_some(&patience);
        let (sources, mut watched): (Vec<_>, Vec<_>) = (self.doors.listeners())
            .map(|(at, listener)| (Source::Door(at), listener))
            .chain([(Source::Line, self.line.as_fd()), (Source::Resolver, self.resolver.as_fd())])
            .chain(calls.map(|calls| (Source::Calls, calls.as_fd())))
            .map(|(source, fd)| (source, PollFd::from_borrowed_fd(fd, PollFlags::IN)))
            .unzip();
        rustix::io::retry_on_intr(|| poll(&mut watched, timeout))?;
        let ready = sources.into_iter().zip(&watched).filter(|(_, fd)| !fd.revents().is_empty());
        Ok(ready.map(|(source, _)| source).collect())
    }

    fn resolve(&mut self) {
        let mut query = [0; 512];
        let Ok((length, client)) = self.resolver.recv_from(&mut query) else { return };
        let reply = dns::answer(&query[..length], |name| {
            // An engine leaves a container with no network out of its own list of hosts.
            let machine = rustix::system::uname();
            if machine.nodename().to_bytes().eq_ignore_ascii_case(name.as_str().as_bytes()) {
                return Ipv4Addr::LOCALHOST;
            }
            let address = self.names.address_of(name);
            for port in WEB_PORTS {
                // The dial tries again, and reports a failure.
                let _ = self.doors.keep_open((address, port).into(), &target(name.clone(), port));
            }
            address
        });
        // A client that misses its answer asks again.
        let _ = reply.map(|reply| self.resolver.send_to(&reply, client));
    }

    fn take_call(&mut self, calls: &mut Calls) -> io::Result<()> {
        let is_own = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
        let Some(call) = calls.next(|ip| self.names.covers(ip) || !is_own(ip)) else {
            return Ok(());
        };
        let (ip, port) = (call.to.ip(), call.to.port());
        let target = target(self.names.host_at(ip), port);
        let is_web = self.names.covers(ip) && WEB_PORTS.contains(&port);
        if is_web && self.doors.keep_open(call.to, &target).is_ok() {
            calls.answer(call.id, Outcome::Proceed);
            return Ok(());
        }
        self.line.send(&Event::Dialling { call, target }, &[])
    }

    fn obey(&mut self, calls: Option<&mut Calls>) -> io::Result<()> {
        let (request, mut carried): (_, Vec<OwnedFd>) = self.line.receive()?;
        match request {
            Request::Answer { call, target, is_expected } => {
                let Some(calls) = calls else { return Ok(()) };
                let outcome = is_expected.then(|| self.put_through(calls, &call, &target));
                if let Some(Err(_)) = outcome {
                    self.line.send(&Event::Missed { target }, &[])?;
                }
                let outcome = outcome.and_then(Result::ok).unwrap_or_else(|| self.refusal(&call));
                calls.answer(call.id, outcome);
            }
            Request::Forward(port) => {
                let failure = self.doors.forward(port).err().map(|error| error.to_string());
                self.line.send(&Event::Forwarded { port, failure }, &[])?;
            }
            Request::Unforward(port) => self.doors.unforward(port),
            Request::Visit(port) => {
                // A visitor for whom there is no thread is turned away.
                let join = |visitor: OwnedFd| move || join(&visitor.into(), port);
                let _ = carried.pop().map(|visitor| thread::Builder::new().spawn(join(visitor)));
            }
        }
        Ok(())
    }

    fn refusal(&self, call: &Call) -> Outcome {
        // Left to the kernel, a dial by name could land on a server of the sandbox's own.
        let is_by_name = self.names.covers(call.to.ip());
        Outcome::Return(Err(if is_by_name { Errno::CONNREFUSED } else { Errno::NETUNREACH }))
    }

    fn put_through(&mut self, calls: &Calls, call: &Call, target: &str) -> io::Result<Outcome> {
        if self.names.covers(call.to.ip()) && self.doors.await_client(call.to, target).is_ok() {
            return Ok(Outcome::Proceed);
        }
        // The address is not one of ours, or a server in the sandbox has that port on every
        // address. So connect the client's socket for it, to a door elsewhere.
        let socket = calls.socket_of(call)?;
        let mut door = self.doors.await_client((Ipv4Addr::LOCALHOST, 0).into(), target)?;
        if sockopt::socket_domain(&socket)? == AddressFamily::INET6 {
            door.set_ip(Ipv4Addr::LOCALHOST.to_ipv6_mapped().into());
        }
        Ok(Outcome::Return(rustix::net::connect(&socket, &door).map(|()| 0)))
    }

    fn pass_out(&mut self, at: SocketAddr) -> io::Result<()> {
        let Some((client, target)) = self.doors.accept(at) else { return Ok(()) };
        self.line.send(&Event::Connected { target }, &[client.as_fd()])
    }
}

fn target(host: Host, port: u16) -> String {
    Authority { host, port }.to_string()
}

/// Joins a connection from the host to the sandbox's server, until both sides have finished.
fn join(visitor: &TcpStream, port: u16) -> io::Result<()> {
    visitor.set_nonblocking(false)?;
    let server = TcpStream::connect(&doors::loopback(port)[..])?;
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
