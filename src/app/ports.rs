//! `--forward` and `--publish`, and the wiring of the sandbox's own dials to the proxy.

use std::{net::TcpStream, sync::Arc};

use crate::{
    policy::{Authority, HOST_LOOPBACK},
    proxy::Proxy,
    sandbox::{Operator, PortError, Ports, Publication, parse_port},
};

#[derive(Debug, Clone, Default, clap::Args)]
pub struct PortOptions {
    /// Offer the sandbox's server on the host's 127.0.0.1: on the same port, or as in 8080:3000 on another
    #[arg(long, value_name = "[HOST_PORT:]PORT")]
    pub publish: Vec<Publication>,

    /// Make this port of the host's 127.0.0.1 the sandbox's too
    #[arg(long, value_name = "PORT", value_parser = parse_port)]
    pub forward: Vec<u16>,
}

impl PortOptions {
    /// The hosts to which the forwarded ports need a tunnel.
    pub fn tunnels(&self) -> impl Iterator<Item = String> {
        self.forward.iter().map(|port| format!("{HOST_LOOPBACK}:{port}"))
    }

    pub async fn open(&self, ports: &Ports) -> Result<(), PortError> {
        for port in &self.forward {
            ports.forward(*port).await?;
        }
        self.publish.iter().try_for_each(|publication| ports.publish(*publication))
    }
}

impl Operator for Arc<Proxy> {
    fn expects(&self, target: &Authority) -> bool {
        self.expects_dial(target)
    }

    fn connected(&self, client: TcpStream, target: Authority) {
        self.take_dial(client, target);
    }

    fn missed(&self, target: &Authority) {
        self.miss_dial(target);
    }
}
