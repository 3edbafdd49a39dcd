//! What the `CLEARANCE_*` variables say besides their rules.

use std::{net::SocketAddr, time::Duration};

pub const DEFAULT_PORT: u16 = 19999;

#[derive(Debug, Clone)]
pub struct Settings {
    /// The valid entries, as clearance would print them.
    pub hosts: Vec<String>,
    pub ports: Vec<u16>,
    pub listen: SocketAddr,
    pub dns_ttl: Duration,
    pub idle_timeout: Duration,
    pub max_sockets: i64,
}
