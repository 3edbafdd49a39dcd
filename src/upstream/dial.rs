//! The one dialer. It takes a permit, resolves once, vets every address, and connects only to a
//! vetted one.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use rustls::{AlertDescription, CertificateError, ClientConfig, pki_types::ServerName};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;

use super::{Link, UpstreamProxy, lookup::Lookups};
use crate::{
    http::wire::Wire,
    policy::{Authority, HOST_LOOPBACK, Permit, Reason, Refusal, Vetted},
    stop::{Failure, Stop},
};

/// For the look-up, the connection and TLS together. Nothing after them has a deadline.
const SETUP_TIMEOUT: Duration = Duration::from_secs(20);
/// RFC 8305 5.
const NEXT_ADDRESS_AFTER: Duration = Duration::from_millis(250);

/// The outside world. Tests put their own in its place.
pub trait Network: Send + Sync {
    fn resolve(&self, name: &str) -> BoxFuture<'static, io::Result<Vec<IpAddr>>>;
    fn connect(&self, address: Vetted) -> BoxFuture<'static, io::Result<TcpStream>>;
}

struct System {
    lookups: Arc<Lookups>,
}

impl Network for System {
    fn resolve(&self, name: &str) -> BoxFuture<'static, io::Result<Vec<IpAddr>>> {
        Box::pin(self.lookups.clone().resolve(name.to_owned()))
    }

    fn connect(&self, address: Vetted) -> BoxFuture<'static, io::Result<TcpStream>> {
        Box::pin(TcpStream::connect(address.address()))
    }
}

pub struct Dialer {
    network: Box<dyn Network>,
    tls: Arc<ClientConfig>,
    upstream_proxy: Option<UpstreamProxy>,
    /// The fix for a host that cannot be reached, if one is known.
    suggestion: Option<&'static str>,
    own_listeners: Vec<SocketAddr>,
}

impl Dialer {
    pub fn new(
        tls: Arc<ClientConfig>,
        upstream_proxy: Option<UpstreamProxy>,
        own_listeners: Vec<SocketAddr>,
    ) -> Self {
        let network = Box::new(System { lookups: Lookups::system() });
        Self { network, tls, upstream_proxy, suggestion: None, own_listeners }
    }

    pub fn suggesting(self, suggestion: Option<&'static str>) -> Self {
        Self { suggestion, ..self }
    }

    /// The same dialer, with something between it and its network.
    pub fn through(self, wrap: impl FnOnce(Box<dyn Network>) -> Box<dyn Network>) -> Self {
        Self { network: wrap(self.network), ..self }
    }

    /// Connects, over TLS that offers `protocols` if the permit is for TLS. It gives the address
    /// too, unless a corporate proxy chose that.
    pub async fn dial(
        &self,
        permit: &Permit<'_>,
        protocols: &[&[u8]],
    ) -> Result<(Link, Option<IpAddr>), Stop> {
        self.in_time(permit.target(), self.open(permit, protocols)).await
    }

    /// Bounds all that comes before a request can be sent.
    pub(super) async fn in_time<T>(
        &self,
        target: &Authority,
        setup: impl Future<Output = Result<T, Stop>>,
    ) -> Result<T, Stop> {
        let late =
            |_| Failure::ConnectTimeout.because(format!("connecting to {target} took too long"));
        let suggestion = self.suggestion.filter(|_| target.host.as_str() != HOST_LOOPBACK);
        timeout(SETUP_TIMEOUT, setup).await.map_err(late).flatten().map_err(|stop| match stop {
            Stop::Failed(Failure::Dns | Failure::Connect | Failure::ConnectTimeout, _)
                if let Some(fix) = suggestion =>
            {
                stop.mended_by(fix)
            }
            stop => stop,
        })
    }

    /// As `dial`, with no deadline.
    pub(super) async fn open(
        &self,
        permit: &Permit<'_>,
        protocols: &[&[u8]],
    ) -> Result<(Link, Option<IpAddr>), Stop> {
        let target = permit.target();
        let (mut wire, address) = self.connect(permit).await?;
        tune(&wire);
        if !permit.tls() {
            return Ok((Either::Left(wire), address));
        }
        let name = ServerName::try_from(target.host.as_str().to_owned())
            .map_err(|error| tls_failed(target, &io::Error::other(error)))?;
        wire.follow_records();
        let connector = TlsConnector::from(self.tls.clone());
        let handshake = connector
            .with_alpn(protocols.iter().map(|name| name.to_vec()).collect())
            .connect(name, wire);
        let stream = handshake.await.map_err(|error| tls_failed(target, &error))?;
        Ok((Either::Right(Box::new(stream)), address))
    }

    /// A connection to the corporate proxy itself, if that is to forward the permit's plain HTTP.
    pub(super) async fn open_forwarder(
        &self,
        permit: &Permit<'_>,
    ) -> Result<Option<(Link, Box<UpstreamProxy>)>, Stop> {
        let Some(proxy) = self.proxy_for(permit)?.filter(|_| !permit.tls()) else {
            return Ok(None);
        };
        let wire = proxy.dial(permit.target()).await?;
        tune(&wire);
        Ok(Some((Either::Left(wire), Box::new(proxy.clone()))))
    }

    fn proxy_for(&self, permit: &Permit<'_>) -> Result<Option<&UpstreamProxy>, Refusal> {
        let target = permit.target();
        let proxy = (self.upstream_proxy.as_ref())
            .filter(|proxy| target.host.as_str() != HOST_LOOPBACK && proxy.serves(target));
        // The corporate proxy resolves names, so only what is known without DNS can be vetted.
        if let Some(ip) = proxy.and(target.host.known_ip()) {
            self.vet(permit, ip)?;
        }
        Ok(proxy)
    }

    async fn connect(&self, permit: &Permit<'_>) -> Result<(Wire, Option<IpAddr>), Stop> {
        let target = permit.target();
        let name = target.host.as_str();
        if let Some(proxy) = self.proxy_for(permit)? {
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

fn tune(wire: &Wire) {
    if let Some(tcp) = wire.tcp() {
        let _ = tcp.set_nodelay(true).and_then(|()| super::keep_alive(tcp));
    }
}

fn tls_failed(target: &Authority, error: &io::Error) -> Stop {
    use CertificateError::*;
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};

    let message = format!("no verified TLS with {target}: {error}");
    let fix = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(AlertReceived(AlertDescription::NoApplicationProtocol)) => {
            return Failure::NoCommonProtocol.because(message);
        }
        Some(InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
        )) => "check this machine's clock, or have the host's certificate renewed",
        Some(InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            "use a name that the host's certificate lists"
        }
        // rustls has no words for these, such as a certificate that signs itself.
        Some(InvalidCertificate(Other(_))) => {
            let why = "its certificate is not one that a trusted CA issued for a server";
            return Failure::Tls.because(format!("no verified TLS with {target}: {why}"));
        }
        Some(InvalidCertificate(UnknownIssuer | BadSignature)) => {
            return Failure::Tls.because(message);
        }
        Some(InvalidMessage(_)) => "if that port has no TLS, use http:// in the URL",
        // Some servers with no cipher in common close without an alert.
        _ => {
            "if the host has only older TLS than standin speaks, such as CBC ciphers, or wants a client certificate, mark it `tunnel: true`"
        }
    };
    Failure::Tls.because(message).mended_by(fix)
}

#[cfg(test)]
mod tests;
