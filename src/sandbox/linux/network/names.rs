//! Gives each name that the sandbox looks up an address of its own, so that the address which a
//! client dials says which name it meant.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr},
    num::NonZeroUsize,
};

use ipnet::Ipv4Net;
use lru::LruCache;

use crate::policy::Host;

/// Past this, the name that has gone longest with no look-up and no dial is forgotten.
const MAX_NAMES: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();

pub struct Names {
    range: Ipv4Net,
    /// Addresses are given in turn, so a forgotten name's address stays unused for long after.
    last_given: Ipv4Addr,
    by_address: LruCache<Ipv4Addr, Host>,
    by_name: HashMap<Host, Ipv4Addr>,
}

impl Names {
    /// `range` has more addresses than [`MAX_NAMES`].
    pub fn new(range: Ipv4Net) -> Self {
        let (by_address, by_name) = (LruCache::unbounded(), HashMap::new());
        Self { range, last_given: range.network(), by_address, by_name }
    }

    pub fn covers(&self, address: IpAddr) -> bool {
        matches!(address, IpAddr::V4(address) if self.range.contains(&address))
    }

    pub fn address_of(&mut self, name: &Host) -> Ipv4Addr {
        if let Some(address) = self.by_name.get(name) {
            self.by_address.promote(address);
            return *address;
        }
        if self.by_address.len() == MAX_NAMES.get()
            && let Some((_, forgotten)) = self.by_address.pop_lru()
        {
            self.by_name.remove(&forgotten);
        }
        let address = self.next_free();
        self.by_address.put(address, name.clone());
        self.by_name.insert(name.clone(), address);
        address
    }

    /// An address that stands for no name stands for itself.
    pub fn host_at(&mut self, address: IpAddr) -> Host {
        let name = match address {
            IpAddr::V4(address) => self.by_address.get(&address).cloned(),
            IpAddr::V6(_) => None,
        };
        name.unwrap_or_else(|| address.into())
    }

    fn next_free(&mut self) -> Ipv4Addr {
        loop {
            self.last_given = Ipv4Addr::from_bits(self.last_given.to_bits() + 1);
            if self.last_given == self.range.broadcast() {
                self.last_given = self.range.network();
            } else if !self.by_address.contains(&self.last_given) {
                return self.last_given;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_names_is_bounded_and_spares_a_name_in_use() {
        let mut names = Names::new("198.18.0.0/15".parse().unwrap());
        let host = |name: &str| Host::parse(name).unwrap();
        let [used, idle] = ["db.example", "idle.example"].map(|name| names.address_of(&host(name)));
        for number in 0..140_000 {
            let address = names.address_of(&host(&format!("n{number}.example")));
            assert!(address != used && names.covers(address.into()));
            assert_eq!(names.host_at(used.into()), host("db.example"));
            if number == 100_000 {
                assert_eq!(names.host_at(idle.into()).ip(), Some(idle.into()));
            }
        }
        assert_eq!([names.by_address.len(), names.by_name.len()], [MAX_NAMES.get(); 2]);
    }
}
