//! The ports that join the sandbox's loopback to the host's, and the connections that the sandbox
//! makes with no proxy setting. Ports can come and go while the command runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, io,
    net::{Ipv4Addr, TcpStream},
    os::fd::OwnedFd,
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
};
use tokio_util::task::AbortOnDropHandle;

use super::line::{Event, Line, Request};
use crate::{policy::Authority, terminal::Printable};

/// Keeps a failure that would recur at once from taking a whole core.
pub(super) const PAUSE: Duration = Duration::from_millis(50);

/// A server in the sandbox, offered on the host's 127.0.0.1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Publication {
    pub host: u16,
    pub sandbox: u16,
}

#[derive(Debug, thiserror::Error)]
pub enum PortError {
    #[error("a port is a number from 1 to 65535, such as 5432")]
    NotAPort,
    #[error("give PORT, or HOST_PORT:SANDBOX_PORT such as 8080:3000, each from 1 to 65535")]
    NotAPublication,
    #[error(
        "cannot publish port {host}: {1}. Free it, or take another port of the host: --publish OTHER:{sandbox}",
        host = .0.host,
        sandbox = .0.sandbox
    )]
    Busy(Publication, io::Error),
    #[error(
        "cannot publish port {host}: only root may listen on it. Take a port from 1024 up, as in --publish 8080:{sandbox}",
        host = .0.host,
        sandbox = .0.sandbox
    )]
    Privileged(Publication),
    #[error("cannot forward port {0}: {1}. Stop the sandbox's own server on that port first")]
    BusyInside(u16, String),
    #[error("port {0} is standin's own, so it cannot be forwarded or published. Use another")]
    Own(u16),
    #[error(
        "port {0} of the host cannot be both forwarded and published. Publish on another: --publish OTHER:{0}"
    )]
    BothWays(u16),
    #[error(
        "this command shares the host's loopback, so no port can be forwarded or mapped to another. Drop the flag, or use --allow host.standin.internal:PORT"
    )]
    SharedLoopback,
    #[error("this sandbox's ports were fixed at its start. Start it again with --publish {0}")]
    Settled(u16),
}

/// Whoever judges and serves the sandbox's connections.
pub trait Operator {
    /// Whether to put through a client that is dialling. If not, its `connect` fails.
    fn expects(&self, target: &Authority) -> bool;
    fn connected(&self, client: TcpStream, target: Authority);
    /// An expected client could not be put through.
    fn missed(&self, target: &Authority);
}

#[derive(Clone)]
pub struct Ports {
    /// The proxy's port in the sandbox, unless the command shares the host's loopback.
    proxy: Option<u16>,
    /// Where standin serves its metrics on the host.
    metrics: Option<u16>,
    requests: mpsc::UnboundedSender<Outgoing>,
    state: Arc<Mutex<State>>,
}

type Outgoing = (Request, Option<OwnedFd>);

#[derive(Default)]
struct State {
    /// By the host's port.
    published: BTreeMap<u16, (Publication, AbortOnDropHandle<()>)>,
    forwarded: BTreeSet<u16>,
    /// Those published on a loopback that is shared, and whether no more can be.
    shared: BTreeSet<u16>,
    is_settled: bool,
    /// Those who wait to hear that a port is forwarded.
    waiting: BTreeMap<u16, Vec<oneshot::Sender<Option<String>>>>,
    /// Requests stay here until there is a sandbox.
    queued: Option<mpsc::UnboundedReceiver<Outgoing>>,
}

impl Ports {
    pub fn new(proxy: Option<u16>, metrics: Option<u16>) -> Self {
        let (requests, queued) = mpsc::unbounded_channel();
        let state = State { queued: Some(queued), ..State::default() };
        Self { proxy, metrics, requests, state: Arc::new(Mutex::new(state)) }
    }

    pub fn publish(&self, publication: Publication) -> Result<(), PortError> {
        let Publication { host, sandbox } = publication;
        let mut state = self.state.lock();
        match self.proxy {
            None if host != sandbox => return Err(PortError::SharedLoopback),
            None if state.is_settled && !state.shared.contains(&host) => {
                return Err(PortError::Settled(host));
            }
            None => {
                state.shared.insert(host);
                return Ok(());
            }
            // Anyone on the host could use the sandbox's credentials through it.
            Some(proxy) if proxy == sandbox => return Err(PortError::Own(sandbox)),
            _ if state.forwarded.contains(&host) => return Err(PortError::BothWays(host)),
            _ if state.published.get(&host).is_some_and(|(old, _)| *old == publication) => {
                return Ok(());
            }
            _ => {}
        }
        let listener = listen(host).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => PortError::Privileged(publication),
            _ => PortError::Busy(publication, error),
        })?;
        let admitting = tokio::spawn(admit_visitors(listener, sandbox, self.requests.clone()));
        state.published.insert(host, (publication, AbortOnDropHandle::new(admitting)));
        Ok(())
    }

    /// Gives the ports that are published on a shared loopback, and refuses others from now on.
    pub(super) fn settle(&self) -> BTreeSet<u16> {
        let mut state = self.state.lock();
        state.is_settled = true;
        state.shared.clone()
    }

    /// Opens the port in the sandbox. The policy judges each connection to it.
    pub async fn forward(&self, port: u16) -> Result<(), PortError> {
        let (tell, outcome) = oneshot::channel();
        {
            let mut state = self.state.lock();
            if self.proxy.is_none() {
                return Err(PortError::SharedLoopback);
            } else if [self.proxy, self.metrics].contains(&Some(port)) {
                return Err(PortError::Own(port));
            } else if state.published.contains_key(&port) {
                return Err(PortError::BothWays(port));
            }
            state.forwarded.insert(port);
            self.request(Request::Forward(port));
            if state.queued.is_some() {
                return Ok(());
            }
            state.waiting.entry(port).or_default().push(tell);
        }
        outcome.await.ok().flatten().map_or(Ok(()), |why| Err(PortError::BusyInside(port, why)))
    }

    /// Says whether that port of the host was published. Visitors who are in may stay.
    pub fn unpublish(&self, host: u16) -> bool {
        self.state.lock().published.remove(&host).is_some()
    }

    /// Says whether the port was forwarded. Open connections last until the policy ends them.
    pub fn unforward(&self, port: u16) -> bool {
        self.request(Request::Unforward(port));
        self.state.lock().forwarded.remove(&port)
    }

    /// Returns when the sandbox has ended.
    pub async fn serve(self, mut line: Line, operator: impl Operator) {
        let Some(mut queued) = self.state.lock().queued.take() else { return };
        loop {
            tokio::select! {
                Some(request) = queued.recv() => drop(line.requests.send(request)),
                event = line.events.recv() => match event {
                    Some((event, mut carried)) => _ = self.hear(event, carried.pop(), &operator),
                    None => return self.state.lock().waiting.clear(),
                },
            }
        }
    }

    fn hear(&self, event: Event, carried: Option<OwnedFd>, operator: &impl Operator) -> Option<()> {
        let parse = |target: &str| Authority::parse(target, None).ok();
        match event {
            Event::Dialling { call, target } => {
                let is_expected = parse(&target).is_some_and(|target| operator.expects(&target));
                self.request(Request::Answer { call, target, is_expected });
            }
            Event::Connected { target } => operator.connected(carried?.into(), parse(&target)?),
            Event::Missed { target } => operator.missed(&parse(&target)?),
            Event::Forwarded { port, failure } => {
                let mut state = self.state.lock();
                let failure = failure.map(|why| Printable(&why).to_string());
                if failure.is_some() {
                    state.forwarded.remove(&port);
                }
                for waiter in state.waiting.remove(&port)? {
                    let _ = waiter.send(failure.clone());
                }
            }
            Event::Deaf { cause } => tracing::warn!(
                "with no proxy setting, a client can reach only ports 443 and 80 here, since \
                 standin cannot see its dials: {}. Use --forward, or a client that can use a proxy",
                Printable(&cause)
            ),
        }
        Some(())
    }

    fn request(&self, request: Request) {
        // It fails only once the sandbox has ended.
        let _ = self.requests.send((request, None));
    }
}

fn listen(port: u16) -> io::Result<TcpListener> {
    let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

async fn admit_visitors(
    listener: TcpListener,
    port: u16,
    requests: mpsc::UnboundedSender<Outgoing>,
) {
    loop {
        match listener.accept().await.and_then(|(visitor, _)| visitor.into_std()) {
            Ok(visitor) => _ = requests.send((Request::Visit(port), Some(visitor.into()))),
            Err(_) => tokio::time::sleep(PAUSE).await,
        }
    }
}

pub fn parse_port(typed: &str) -> Result<u16, PortError> {
    typed.trim().parse().ok().filter(|port| *port != 0).ok_or(PortError::NotAPort)
}

impl FromStr for Publication {
    type Err = PortError;

    fn from_str(typed: &str) -> Result<Self, PortError> {
        let (host, sandbox) = typed.split_once(':').unwrap_or((typed, typed));
        match (parse_port(host), parse_port(sandbox)) {
            (Ok(host), Ok(sandbox)) => Ok(Self { host, sandbox }),
            _ => Err(PortError::NotAPublication),
        }
    }
}

impl fmt::Display for Publication {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host == self.sandbox {
            true => write!(f, "{}", self.host),
            false => write!(f, "{}:{}", self.host, self.sandbox),
        }
    }
}
