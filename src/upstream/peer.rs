//! A server that the operator named, such as the gateway or the API server. Unlike a host that a
//! sandbox names, its address is not vetted.

use std::{
    io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use url::Url;

use crate::{
    disk,
    http::wire::Wire,
    policy::{Authority, Host},
    tls::{MAX_BUNDLE, Roots},
};

/// For each address. A replica whose machine has gone answers nothing at all.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(2500);

/// An `http://` or `https://` URL with no path.
#[derive(Debug, Clone)]
pub struct PeerUrl {
    pub authority: Authority,
    pub is_tls: bool,
}

impl PeerUrl {
    pub fn parse(typed: &str) -> Result<Self, &'static str> {
        let read = || {
            let url = Url::parse(typed.trim()).ok().filter(|url| {
                url.path() == "/" && url.query().is_none() && !url.authority().contains('@')
            })?;
            let is_tls = ["http", "https"].iter().position(|it| *it == url.scheme())? == 1;
            let authority = Authority::parse(url.authority(), url.port_or_known_default()).ok()?;
            Some(Self { authority, is_tls })
        };
        read().ok_or("write a URL with no path or password, such as https://10.96.0.10:19998")
    }
}

pub struct Peer {
    pub authority: Authority,
    tls: Option<Verified>,
    /// Spreads connections over the addresses of a name.
    turn: AtomicUsize,
}

struct Verified {
    name: ServerName<'static>,
    ca_file: Option<PathBuf>,
    /// With the text of that file, from which it was made.
    config: Mutex<(String, Arc<ClientConfig>)>,
}

impl Peer {
    /// With a `ca_file`, only what that holds at the time is trusted. `name` is the one that the
    /// certificate must have, if it is not the URL's.
    pub fn new(url: PeerUrl, ca_file: Option<PathBuf>, name: Option<&Host>) -> io::Result<Self> {
        let name = name.unwrap_or(&url.authority.host).as_str().to_owned();
        let verified = || {
            let (text, roots) = match &ca_file {
                Some(path) => (disk::read_text(path, MAX_BUNDLE))
                    .and_then(|text| Ok((text.clone(), Roots::of_pem(&text)?)))
                    .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?,
                None => (String::new(), Roots::of_system()),
            };
            let name = ServerName::try_from(name).map_err(io::Error::other)?;
            let config = Mutex::new((text, roots.client_config()));
            io::Result::Ok(Verified { name, ca_file, config })
        };
        let tls = url.is_tls.then(verified).transpose()?;
        Ok(Self { authority: url.authority, tls, turn: AtomicUsize::new(0) })
    }

    /// An error of the kind `InvalidData` is one of TLS.
    pub async fn connect(&self) -> io::Result<Wire> {
        let tcp = self.reach().await?;
        let _ = tcp.set_nodelay(true).and_then(|()| super::keep_alive(&tcp));
        let wire = Wire::new(Either::Left(tcp));
        let Some(tls) = &self.tls else { return Ok(wire) };
        Ok(Wire::over(TlsConnector::from(tls.current()).connect(tls.name.clone(), wire).await?))
    }

    async fn reach(&self) -> io::Result<TcpStream> {
        let Authority { host, port } = &self.authority;
        let mut addresses = Vec::from_iter(lookup_host((host.as_str(), *port)).await?);
        let first = self.turn.fetch_add(1, Relaxed).checked_rem(addresses.len()).unwrap_or(0);
        addresses.rotate_left(first);
        let mut last = io::ErrorKind::AddrNotAvailable.into();
        for address in addresses {
            match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
                Ok(Ok(tcp)) => return Ok(tcp),
                Ok(Err(error)) => last = error,
                Err(late) => last = late.into(),
            }
        }
        Err(last)
    }
}

impl Verified {
    /// While the file cannot be used, what it held before stands.
    fn current(&self) -> Arc<ClientConfig> {
        let text = self.ca_file.as_ref().and_then(|path| disk::read_text(path, MAX_BUNDLE).ok());
        let mut config = self.config.lock();
        if let Some(text) = text.filter(|text| *text != config.0)
            && let Ok(roots) = Roots::of_pem(&text)
        {
            *config = (text, roots.client_config());
        }
        config.1.clone()
    }
}
