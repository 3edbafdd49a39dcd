//! Where things are in a sandbox that has a network and mounts of its own.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// The loopback is the sandbox's own, so the port is free.
pub const PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 19998);

pub const SHARE: &str = "/run/standin";

/// Names init's resolver.
pub const RESOLV_CONF: &str = "nameserver 127.0.0.1\n";

/// In a container: this binary, its libraries, and the socket that leads to standin.
pub const INIT_FOLDER: &str = "/run/standin-init";
pub const CHANNEL: &str = "/run/standin-init/channel";
