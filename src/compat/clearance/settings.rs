//! What the `CLEARANCE_*` variables say besides their rules.

use std::{net::SocketAddr, time::Duration};

/// A policy that has these is served in clearance's manner.
#[derive(Debug, Clone)]
pub struct Clearance {
    /// The valid entries, as clearance would print them.
    pub hosts: Vec<String>,
    pub ports: Vec<u16>,
    pub listen: SocketAddr,
    pub dns_ttl: Duration,
    pub idle_timeout: Duration,
    pub max_sockets: i64,
}

impl Clearance {
    pub const DEFAULT_PORT: u16 = 19999;
}
