//! Connections from a client that takes the proxy for the host that it dialled. Each is judged as a
//! CONNECT to that host and port would be.

use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_util::either::Either;

use super::admit::HTTPS;
use crate::{
    http::wire::Wire,
    policy::{Admission, Authority, Fix, Reason, Refusal},
    proxy::Proxy,
    report::AuditEntry,
    stop::{Failure, Stop},
    tls,
};

pub const HTTP: u16 = 80;
/// Longer than any method that IANA lists.
const MAX_METHOD: usize = 24;

impl Proxy {
    /// Whether a client that is dialling this may connect. A refusal is logged.
    pub fn expects_dial(&self, target: &Authority) -> bool {
        let Admission::Refuse(refusal) = self.tenant.generation().policy.admit(target) else {
            return true;
        };
        let is_web = [HTTPS, HTTP].contains(&target.port);
        let refusal = match refusal.fix.as_deref() {
            Some(Fix::AllowHost(..)) if !is_web => {
                refusal.mended_by(Fix::AllowTunnel(target.clone()))
            }
            _ => refusal,
        };
        Stop::from(refusal).record(&mut AuditEntry::tunnel(self.reporter(), target));
        false
    }

    pub fn take_dial(self: &Arc<Self>, client: std::net::TcpStream, target: Authority) {
        match client.set_nonblocking(true).and_then(|()| TcpStream::from_std(client)) {
            Ok(client) => {
                let _ = client.set_nodelay(true);
                self.take(Wire::new(Either::Left(client)), None, Some(target));
            }
            Err(error) => tracing::warn!("cannot take a connection to {target}: {error}"),
        }
    }

    /// Logs an expected dial that could not be brought to the proxy.
    pub fn miss_dial(&self, target: &Authority) {
        let fix = match target.host.ip() {
            Some(_) => "dial the host by its name, or through the proxy",
            None => "have the sandbox's own server on that port listen on 127.0.0.1 alone",
        };
        let why = format!("a dial to {target} could not be taken inside the sandbox");
        let stop = Failure::Connect.because(why).mended_by(fix);
        stop.record(&mut AuditEntry::tunnel(self.reporter(), target));
    }
}

/// Whether a connection that starts so can be opened, once that can be told.
pub fn is_tls_or_http(start: &[u8]) -> Option<bool> {
    let method =
        start.iter().take_while(|byte| byte.is_ascii_uppercase() || **byte == b'-').count();
    match start.get(method) {
        Some(&tls::hello::HANDSHAKE) => Some(method == 0),
        Some(next) => Some(*next == b' ' && method > 0),
        None => (method > MAX_METHOD).then_some(false),
    }
}

pub fn not_http(target: &Authority) -> Refusal {
    let why = format!("{target} is allowed for HTTP only, and the client sent none");
    Reason::RequestNotAllowed.because(why).mended_by(Fix::AllowTunnel(target.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn http_and_tls_are_told_from_other_protocols_by_their_first_bytes() {
        for (start, expected) in [
            (&b""[..], None),
            (b"GE", None),
            (b"GET /", Some(true)),
            (b"PRI * HTTP/2.0", Some(true)),
            (b"\x16\x03\x01", Some(true)),
            (b"SSH-2.0-OpenSSH_9.2 Debian", Some(false)),
            (b"\0\0\0\x08\x04\xd2\x16\x2f", Some(false)),
            (b"*1\r\n$4\r\nPING\r\n", Some(false)),
        ] {
            assert_eq!(is_tls_or_http(start), expected, "{start:?}");
        }
    }
}
