//! The one dialer. It takes a permit, resolves once, vets every address, and connects only to a
//! vetted one.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs, UdpSocket},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{net::TcpStream, sync::Semaphore, time::timeout};
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;

use super::{Link, UpstreamProxy};
use crate::{
    policy::{HOST_LOOPBACK, Permit, Reason, Refusal, Vetted},
    proxy::{
        stop::{Failure, Stop},
        wire::Wire,
    },
};

/// For the look-up, the connection and TLS together. Nothing after them has a deadline.
pub const SETUP_TIMEOUT: Duration = Duration::from_secs(20);
/// RFC 8305 5.
const NEXT_ADDRESS_AFTER: Duration = Duration::from_millis(250);
/// Each look-up holds a thread that cannot be cancelled.
const MAX_LOOKUPS: usize = 32;

/// The outside world. Tests put their own in its place.
pub trait Network: Send + Sync {
    fn resolve(&self, name: &str) -> BoxFuture<'static, io::Result<Vec<IpAddr>>>;
    fn connect(&self, address: Vetted) -> BoxFuture<'static, io::Result<TcpStream>>;
}

struct System {
    lookups: Arc<Semaphore>,
}

impl Network for System {
    fn resolve(&self, name: &str) -> BoxFuture<'static, io::Result<Vec<IpAddr>>> {
        let (name, lookups) = (name.to_owned(), self.lookups.clone());
        Box::pin(async move {
            let turn = lookups.acquire_owned().await;
            let found = tokio::task::spawn_blocking(move || ((name, 0).to_socket_addrs(), turn).0)
                .await??;
            Ok(found.map(|address| address.ip()).collect())
        })
    }

    fn connect(&self, address: Vetted) -> BoxFuture<'static, io::Result<TcpStream>> {
        Box::pin(TcpStream::connect(address.address()))
    }
}

pub struct Dialer {
    network: Box<dyn Network>,
    tls: Arc<ClientConfig>,
    upstream_proxy: Option<UpstreamProxy>,
    own_listeners: Vec<SocketAddr>,
}

impl Dialer {
    pub fn new(
        tls: Arc<ClientConfig>,
        upstream_proxy: Option<UpstreamProxy>,
        own_listeners: Vec<SocketAddr>,
    ) -> Self {
        let network = Box::new(System { lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)) });
        Self { network, tls, upstream_proxy, own_listeners }
    }

    /// The same dialer, with something between it and its network.
    pub fn through(self, wrap: impl FnOnce(Box<dyn Network>) -> Box<dyn Network>) -> Self {
        Self { network: wrap(self.network), ..self }
    }

    /// Connects, over TLS that offers `protocols` if the permit is for TLS. It gives the address
    /// too, unless a corporate proxy chose that.
    pub(in crate::proxy) async fn dial(
        &self,
        permit: &Permit<'_>,
        protocols: &[&[u8]],
    ) -> Result<(Link, Option<IpAddr>), Stop> {
        let target = permit.target();
        let dialled = timeout(SETUP_TIMEOUT, async {
            let (wire, address) = self.connect(permit).await?;
            if let Some(tcp) = wire.tcp() {
                let _ = tcp.set_nodelay(true).and_then(|()| super::keep_alive(tcp));
            }
            if !permit.tls() {
                return Ok((Either::Left(wire), address));
            }
            let failed = |cause: &dyn std::fmt::Display| {
                Failure::Tls.because(format!("no verified TLS with {target}: {cause}"))
            };
            let name = ServerName::try_from(target.host.as_str().to_owned())
                .map_err(|error| failed(&error))?;
            let connector = TlsConnector::from(self.tls.clone());
            let handshake = connector
                .with_alpn(protocols.iter().map(|name| name.to_vec()).collect())
                .connect(name, wire);
            Ok((Either::Right(Box::new(handshake.await.map_err(|error| failed(&error))?)), address))
        });
        dialled.await.map_err(|_| {
            Failure::ConnectTimeout.because(format!("connecting to {target} took too long"))
        })?
    }

    async fn connect(&self, permit: &Permit<'_>) -> Result<(Wire, Option<IpAddr>), Stop> {
        let target = permit.target();
        let name = target.host.as_str();
        if let Some(proxy) = self.upstream_proxy.as_ref().filter(|_| name != HOST_LOOPBACK) {
            // The corporate proxy resolves names, so only what is known without DNS can be vetted.
            if let Some(ip) = target.host.known_ip() {
                self.vet(permit, ip)?;
            }
            return Ok((proxy.connect(target).await?, None));
        }
        let addresses = match target.host.ip() {
            Some(ip) => vec![ip],
            None if name == HOST_LOOPBACK => {
                vec![Ipv4Addr::LOCALHOST.into(), std::net::Ipv6Addr::LOCALHOST.into()]
            }
            None => (self.network.resolve(name).await)
                .map_err(|error| Failure::Dns.because(format!("cannot resolve {name}: {error}")))?,
        };
        let (stream, address) =
            (self.race(self.vet_all(permit, addresses)?).await).map_err(|error| {
                Failure::Connect.because(format!("cannot connect to {target}: {error}"))
            })?;
        Ok((Wire::new(Either::Left(stream)), Some(address)))
    }

    /// The addresses that pass, with the two families taking turns.
    fn vet_all(
        &self,
        permit: &Permit<'_>,
        mut addresses: Vec<IpAddr>,
    ) -> Result<Vec<Vetted>, Stop> {
        let prefers_v6 = addresses.first().is_some_and(IpAddr::is_ipv6);
        let mut turns = [0, 0];
        addresses.sort_by_cached_key(|ip| {
            let family = usize::from(ip.is_ipv6() != prefers_v6);
            turns[family] += 1;
            (turns[family], family)
        });
        let vetted: Vec<_> = addresses.iter().filter_map(|ip| self.vet(permit, *ip).ok()).collect();
        match addresses.iter().min() {
            _ if !vetted.is_empty() => Ok(vetted),
            Some(ip) => Ok(vec![self.vet(permit, *ip)?]),
            None => Err(Failure::Dns.because(format!("{} has no address", permit.target().host))),
        }
    }

    fn vet(&self, permit: &Permit<'_>, ip: IpAddr) -> Result<Vetted, Refusal> {
        let vetted = permit.vet(ip)?;
        let to = vetted.address();
        // Only this machine's own addresses can be bound.
        let is_ours = |own: &SocketAddr| {
            own.port() == to.port()
                && (own.ip().to_canonical() == to.ip()
                    || to.ip().is_unspecified()
                    || (own.ip().is_unspecified() && UdpSocket::bind((to.ip(), 0)).is_ok()))
        };
        if self.own_listeners.iter().any(is_ours) {
            return Err(
                Reason::PrivateAddress.because(format!("{} is standin itself", permit.target()))
            );
        }
        Ok(vetted)
    }

    /// Starts on the next address whenever one fails or is slow, and takes the first to connect.
    async fn race(&self, addresses: Vec<Vetted>) -> io::Result<(TcpStream, IpAddr)> {
        let (mut waiting, mut attempts) = (addresses.into_iter(), FuturesUnordered::new());
        loop {
            attempts.extend(
                waiting.next().map(|to| async move {
                    Ok((self.network.connect(to).await?, to.address().ip()))
                }),
            );
            match timeout(NEXT_ADDRESS_AFTER, attempts.next()).await {
                Ok(Some(Err(_))) if !attempts.is_empty() || waiting.len() > 0 => {}
                Ok(Some(outcome)) => return outcome,
                Ok(None) => return Err(io::ErrorKind::AddrNotAvailable.into()),
                Err(_) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests;
