//! The listeners at which the sandbox's dials arrive. Each stands for one target.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream},
    num::NonZeroUsize,
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

use lru::LruCache;

use crate::policy::HOST_LOOPBACK;

/// Well within the usual limit of 1,024 descriptors. A door that was closed opens at the next dial.
const MAX_DOORS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// How long a door waits for a client that does not come.
pub const PATIENCE: Duration = Duration::from_secs(5);

pub struct Doors {
    dialled: LruCache<SocketAddr, Door>,
    forwarded: BTreeMap<SocketAddr, Door>,
}

struct Door {
    listener: TcpListener,
    target: String,
    /// A door with these closes after them, since it keeps the sandbox's own servers from its port.
    awaited: Option<Awaited>,
}

struct Awaited {
    clients: usize,
    until: Instant,
}

impl Doors {
    pub fn new() -> Self {
        Self { dialled: LruCache::new(MAX_DOORS), forwarded: BTreeMap::new() }
    }

    pub fn forward(&mut self, port: u16) -> io::Result<()> {
        let [v4, v6] = loopback(port);
        if let Entry::Vacant(vacant) = self.forwarded.entry(v4) {
            let target = format!("{HOST_LOOPBACK}:{port}");
            vacant.insert(Door::new(v4, &target)?);
            // For a client that tries only `localhost`'s first address. There may be no IPv6.
            self.forwarded.extend(Door::new(v6, &target).ok().map(|door| (v6, door)));
        }
        Ok(())
    }

    pub fn unforward(&mut self, port: u16) {
        self.forwarded.retain(|at, _| at.port() != port);
    }

    pub fn keep_open(&mut self, at: SocketAddr, target: &str) -> io::Result<()> {
        self.open(at, target).map(drop)
    }

    /// Opens a door for one more client, and says where it is. Port 0 means any that is free.
    pub fn await_client(&mut self, at: SocketAddr, target: &str) -> io::Result<SocketAddr> {
        let door = self.open(at, target)?;
        let clients = door.awaited.as_ref().map_or(0, |awaited| awaited.clients) + 1;
        door.awaited = Some(Awaited { clients, until: Instant::now() + PATIENCE });
        door.listener.local_addr()
    }

    pub fn listeners(&self) -> impl Iterator<Item = (SocketAddr, BorrowedFd<'_>)> {
        let all = self.dialled.iter().chain(&self.forwarded);
        all.map(|(at, door)| (*at, door.listener.as_fd()))
    }

    /// The next client at that door, with its target.
    pub fn accept(&mut self, at: SocketAddr) -> Option<(TcpStream, String)> {
        let door = self.forwarded.get_mut(&at).or_else(|| self.dialled.peek_mut(&at))?;
        let (client, target) = (door.listener.accept().ok()?.0, door.target.clone());
        if let Some(awaited) = &mut door.awaited {
            awaited.clients -= 1;
            if awaited.clients == 0 {
                self.dialled.pop(&at);
            }
        }
        Some((client, target))
    }

    /// Says whether any door still waits for a client.
    pub fn close_overdue(&mut self) -> bool {
        let deadlines = self.dialled.iter();
        let deadlines =
            deadlines.filter_map(|(at, door)| Some((*at, door.awaited.as_ref()?.until)));
        let (overdue, waiting): (Vec<_>, _) =
            deadlines.partition(|(_, until)| *until < Instant::now());
        for (at, _) in overdue {
            self.dialled.pop(&at);
        }
        !waiting.is_empty()
    }

    fn open(&mut self, mut at: SocketAddr, target: &str) -> io::Result<&mut Door> {
        if !self.dialled.contains(&at) {
            let door = Door::new(at, target)?;
            at = door.listener.local_addr()?;
            self.dialled.put(at, door);
        }
        let door = self.dialled.get_mut(&at).expect("it was there, or has just been put there");
        target.clone_into(&mut door.target);
        Ok(door)
    }
}

impl Door {
    fn new(at: SocketAddr, target: &str) -> io::Result<Self> {
        let listener = TcpListener::bind(at)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, target: target.to_owned(), awaited: None })
    }
}

pub fn loopback(port: u16) -> [SocketAddr; 2] {
    [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
}
