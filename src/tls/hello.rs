//! Reads the server name from the start of a connection that will not be opened.

use rustls::server::Acceptor;

use crate::policy::Host;

/// The first byte of a TLS handshake record.
pub const HANDSHAKE: u8 = 0x16;

#[derive(Debug, PartialEq, Eq)]
pub enum Hello {
    Incomplete,
    /// Clients send no name when they dial an address.
    Named(Option<Host>),
    Invalid,
}

pub fn read(mut bytes: &[u8]) -> Hello {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        if acceptor.read_tls(&mut bytes).is_err() {
            return Hello::Invalid;
        }
        match acceptor.accept() {
            Ok(None) => {}
            Ok(Some(accepted)) => {
                let name = accepted.client_hello().server_name().map(Host::parse);
                return name.transpose().map_or(Hello::Invalid, Hello::Named);
            }
            Err(_) => return Hello::Invalid,
        }
    }
    Hello::Incomplete
}
