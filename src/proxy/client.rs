//! Accepts connections from the sandbox, and decides who may make them.

mod admit;
mod connect;
mod dialled;
mod hosted;
mod serve;

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use base64::prelude::*;
use http::{HeaderMap, header::PROXY_AUTHORIZATION};
use ipnet::IpNet;
use parking_lot::RwLock;
use prometheus::IntGauge;
use rustix::io::Errno;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, UnixListener};
use tokio_util::{either::Either, sync::CancellationToken};

pub use self::{
    hosted::{Bounds, Client, Hosting},
    serve::turn_away,
};
use super::{Proxy, Workers};
use crate::{
    http::wire::{Socket, Wire},
    policy::Authority,
    stop::{Failure, Stop},
};

pub const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);
const MAX_CONNECTIONS: usize = 16_384;

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

/// Who may use the proxy. A client must pass each test that is set.
#[derive(Default)]
pub struct Access {
    /// Loopback and Unix sockets always pass this one.
    networks: Vec<IpNet>,
    token: RwLock<Option<Token>>,
}

struct Token {
    text: SecretString,
    replaced: CancellationToken,
}

impl Access {
    pub fn new(networks: Vec<IpNet>, token: Option<SecretString>) -> Self {
        let access = Self { networks, ..Self::default() };
        access.replace_token(token);
        access
    }

    /// If it differs, the connections that the old one let in are closed.
    pub fn replace_token(&self, new: Option<SecretString>) {
        let mut token = self.token.write();
        let old = token.as_ref().map(|token| token.text.expose_secret());
        if old != new.as_ref().map(ExposeSecret::expose_secret) {
            token.take().inspect(|old| old.replaced.cancel());
            *token = new.map(|text| Token { text, replaced: CancellationToken::new() });
        }
    }

    pub fn check_peer(&self, peer: Option<IpAddr>) -> Result<(), Stop> {
        let is_listed = |ip: &IpAddr| {
            self.networks.is_empty() || self.networks.iter().any(|net| net.contains(ip))
        };
        match peer.map(|ip| ip.to_canonical()) {
            Some(ip) if !ip.is_loopback() && !is_listed(&ip) => {
                Err(Failure::ClientNotAllowed.because(format!("{ip} may not use this proxy")))
            }
            _ => Ok(()),
        }
    }

    /// The token is Basic's password, with any user, or a Bearer token.
    fn check_token(&self, headers: &HeaderMap) -> Result<(), Stop> {
        let Some(Token { text: token, .. }) = &*self.token.read() else { return Ok(()) };
        let sent =
            headers.get(PROXY_AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let offered = sent.and_then(|(scheme, value)| match scheme.to_ascii_lowercase().as_str() {
            "basic" => Some(
                BASE64_STANDARD
                    .decode(value.trim())
                    .ok()?
                    .splitn(2, |byte| *byte == b':')
                    .nth(1)?
                    .to_vec(),
            ),
            "bearer" => Some(value.trim().into()),
            _ => None,
        });
        match offered {
            Some(offered) if offered.ct_eq(token.expose_secret().as_bytes()).into() => Ok(()),
            _ => Err(Failure::ClientTokenRequired.because("this proxy needs its client token")),
        }
    }
}

impl Listener {
    fn address(&self) -> Option<String> {
        Some(match self {
            Self::Tcp(listener) => listener.local_addr().ok()?.to_string(),
            Self::Unix(listener) => {
                format!("unix:{}", listener.local_addr().ok()?.as_pathname()?.display())
            }
        })
    }

    /// The next connection, until `closed`. Even then it gives those that are queued, which
    /// closing the listener would reset. An error means that the listener is dead.
    pub async fn next(
        &self,
        closed: &CancellationToken,
    ) -> io::Result<Option<(Socket, Option<IpAddr>)>> {
        let mut is_starved = false;
        loop {
            let accepted = tokio::select! {
                biased;
                accepted = tokio::task::coop::unconstrained(self.accept()) => accepted,
                () = closed.cancelled() => return Ok(None),
            };
            tokio::task::coop::consume_budget().await;
            match accepted {
                Ok(accepted) => return Ok(Some(accepted)),
                Err(error) if is_fatal(&error) => return Err(error),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(_) if closed.is_cancelled() => return Ok(None),
                Err(error) => {
                    if !std::mem::replace(&mut is_starved, true) {
                        tracing::warn!("cannot accept connections for now: {error}");
                    }
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                }
            }
        }
    }

    async fn accept(&self) -> io::Result<(Socket, Option<IpAddr>)> {
        Ok(match self {
            Self::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                let _ = stream.set_nodelay(true);
                if !peer.ip().is_loopback() {
                    let _ = crate::upstream::keep_alive(&stream);
                }
                (Either::Left(stream), Some(peer.ip()))
            }
            Self::Unix(listener) => (Either::Right(listener.accept().await?.0), None),
        })
    }
}

impl Proxy {
    /// Serves until the proxy drains. An error means that the listener is dead.
    pub async fn serve(self: Arc<Self>, listener: Listener) -> io::Result<()> {
        self.serve_on(listener, None).await
    }

    /// With no workers, it serves on this thread.
    pub async fn serve_on(
        self: Arc<Self>,
        listener: Listener,
        workers: Option<Arc<Workers>>,
    ) -> io::Result<()> {
        self.listening.lock().extend(listener.address());
        while let Some((socket, peer)) = listener.next(&self.draining).await?
            && !self.draining.is_cancelled()
        {
            match &workers {
                None => self.take(Wire::new(socket), peer, None),
                Some(workers) => {
                    let proxy = self.clone();
                    workers.hand(socket, async move |wire| proxy.take(wire, peer, None));
                }
            }
        }
        Ok(())
    }

    /// `dialled` is the host that the client takes us for, unless it knows that this is a proxy.
    fn take(self: &Arc<Self>, wire: Wire, peer: Option<IpAddr>, dialled: Option<Authority>) {
        let gauge = &self.reporter().metrics.connections;
        if self.persona.as_ref().is_some_and(|persona| gauge.get() >= persona.max_connections()) {
            return;
        }
        let admitted = self.access.check_peer(peer).and_then(|()| {
            match gauge.get() < MAX_CONNECTIONS as i64 {
                true => Ok(()),
                false => Err(Failure::TooManyConnections
                    .because(format!("{MAX_CONNECTIONS} connections are open"))),
            }
        });
        if let Err(stop) = admitted {
            self.connections.spawn(turn_away(self.reporter.clone(), wire, stop));
            return;
        }
        let (proxy, counted) = (self.clone(), Counted::new(gauge));
        let replaced = self.access.token.read().as_ref().map(|token| token.replaced.clone());
        self.connections.spawn(async move {
            match replaced {
                Some(replaced) => {
                    let conversation = Box::pin(connect::converse(proxy, wire, dialled));
                    replaced.run_until_cancelled(conversation).await;
                }
                None => connect::converse(proxy, wire, dialled).await,
            }
            drop(counted);
        });
    }
}

fn is_fatal(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::BADF | Errno::INVAL | Errno::NOTSOCK))
}

struct Counted(IntGauge);

impl Counted {
    fn new(gauge: &IntGauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_networks_and_this_machine_are_let_in() {
        let access = Access::new(vec!["172.18.0.0/16".parse().unwrap()], None);
        let passes = |ip: &str| access.check_peer(Some(ip.parse().unwrap())).is_ok();
        assert!(passes("172.18.0.5") && passes("::ffff:172.18.0.5") && passes("127.0.0.1"));
        assert!(!passes("172.19.0.5") && !passes("2001:db8::1"));
    }
}
