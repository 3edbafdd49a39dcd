//! Keeps connections to origins for the next request.

use std::{
    sync::{Arc, Weak},
    thread::ThreadId,
    time::{Duration, SystemTime},
};

use foldhash::HashMap;
use http::{Version, header::TE, request::Parts};
use hyper::body::Body;
use parking_lot::Mutex;

use super::{Answered, Dialer, Link, Rebuff, Setback, Upload, failed, http1, http2};
use crate::{
    policy::{Authority, Permit},
    stop::{Failure, Stop},
    tls::{H2, HTTP1},
};

/// By the wall clock, so that a connection from before a sleep is not tried.
const MAX_IDLE: Duration = Duration::from_secs(50);
const SWEEP_EVERY: Duration = Duration::from_secs(10);
const MAX_IDLE_PER_ORIGIN: usize = 64;
const MAX_ORIGINS: usize = 512;
/// How long a request waits for another's dial, which it could share, before it dials too.
const SHARE_WITHIN: Duration = Duration::from_secs(5);
/// An HTTP/2 origin may take no more than this for each round trip.
const SMALLEST_WINDOW: u64 = 65_535;
/// How many new connections may say GOAWAY before they have served anything.
const MAX_FIRSTS_TURNED_AWAY: u8 = 4;

pub struct Pool(Mutex<HashMap<Key, Arc<Origin>>>);

/// Whether it is over TLS, and the thread that drives it: waking another would cost every request.
type Key = (Authority, bool, ThreadId);

#[derive(Default)]
pub struct Origin {
    kept: Mutex<Kept>,
    /// Held while dialling what may be HTTP/2, so that a burst shares one new connection.
    dialling: tokio::sync::Mutex<()>,
}

/// Each connection with the time of its last use.
#[derive(Default)]
struct Kept {
    http1: Vec<(http1::Connection, SystemTime)>,
    http2: Vec<(http2::Connection, SystemTime)>,
    /// The last dial gave HTTP/1.1 or failed, so waiting for another's is of no use.
    dials_apart: bool,
    /// Unless this is known, `http1` is only for requests that asked for that.
    lacks_http2: bool,
    /// The origin said HTTP_1_1_REQUIRED.
    has_required_http1: bool,
}

/// Which protocol a request is to go by.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wanted {
    Either,
    /// Unless the origin has only HTTP/2.
    RatherHttp1,
    Http1,
    /// HTTP/1.1 with the origin itself, and not with a proxy.
    Upgrade,
}

impl Wanted {
    fn of(head: &Parts, upload: &Upload, is_websocket: bool, kept: &Kept) -> Self {
        let may_be_large = || upload.size_hint().exact().is_none_or(|size| size > SMALLEST_WINDOW);
        let is_http1_better =
            kept.has_required_http1 || (head.version != Version::HTTP_2 && may_be_large());
        match is_websocket {
            true => Self::Upgrade,
            // A client that asks for trailers, as gRPC does, may get them only over HTTP/2.
            false if is_http1_better && !head.headers.contains_key(TE) => Self::RatherHttp1,
            false => Self::Either,
        }
    }
}

enum Lease {
    Http1(http1::Connection),
    Http2(http2::StreamPlace),
}

impl Pool {
    pub fn new() -> Arc<Self> {
        let pool = Arc::new(Self(Mutex::default()));
        tokio::spawn(sweep(Arc::downgrade(&pool)));
        pool
    }

    /// Sends the request, again only if the last attempt cannot have had an effect.
    pub async fn send(
        &self,
        dialer: &Dialer,
        permit: &Permit<'_>,
        head: &Parts,
        mut upload: Upload,
        is_websocket: bool,
    ) -> Result<Answered, Stop> {
        let (origin, target) = (self.origin(permit), permit.target());
        let mut wanted = Wanted::of(head, &upload, is_websocket, &origin.kept.lock());
        let (mut has_failed, mut firsts_turned_away) = (false, 0);
        loop {
            let kept = origin.kept.lock().lease(wanted, has_failed);
            let lease = match kept {
                Some(lease) => lease,
                None => Box::pin(origin.dial(dialer, permit, wanted)).await?,
            };
            let outcome = match lease {
                Lease::Http1(connection) => {
                    Box::pin(connection.send(
                        Arc::downgrade(&origin) as _,
                        target,
                        head,
                        upload,
                        is_websocket,
                    ))
                    .await
                }
                Lease::Http2(slot) => slot.send(target, head, upload).await,
            };
            let (rebuff, whole, cause) = match outcome {
                Ok(answered) => return Ok(answered),
                Err(Setback::Retry(rebuff, whole, cause)) => (rebuff, whole, cause),
                Err(Setback::Final(stop)) => return Err(stop),
            };
            let may_retry = match rebuff {
                Rebuff::Failed => !std::mem::replace(&mut has_failed, true),
                // Each such connection has served a request, or counts against its first one.
                Rebuff::TurnedAway => true,
                Rebuff::FirstTurnedAway => {
                    firsts_turned_away += 1;
                    firsts_turned_away <= MAX_FIRSTS_TURNED_AWAY
                }
                Rebuff::Http1Required => {
                    origin.kept.lock().has_required_http1 = true;
                    std::mem::replace(&mut wanted, Wanted::Http1) != Wanted::Http1
                }
            };
            upload = *whole.filter(|_| may_retry).ok_or_else(|| failed(target, cause))?;
        }
    }

    fn origin(&self, permit: &Permit<'_>) -> Arc<Origin> {
        let key = (permit.target().clone(), permit.tls(), std::thread::current().id());
        let mut origins = self.0.lock();
        if origins.len() >= MAX_ORIGINS && !origins.contains_key(&key) {
            // Requests under way keep their own connections.
            origins.clear();
        }
        origins.entry(key).or_default().clone()
    }
}

async fn sweep(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.0.lock().retain(|_, origin| {
            let mut kept = origin.kept.lock();
            kept.discard_stale(SystemTime::now());
            !(kept.http1.is_empty() && kept.http2.is_empty())
                || Arc::strong_count(origin) + Arc::weak_count(origin) > 1
        });
    }
}

impl http1::Keep for Origin {
    fn keep(&self, connection: http1::Connection) {
        let mut kept = self.kept.lock();
        if kept.http1.len() < MAX_IDLE_PER_ORIGIN {
            kept.http1.push((connection, SystemTime::now()));
        }
    }
}

impl Origin {
    async fn dial(
        &self,
        dialer: &Dialer,
        permit: &Permit<'_>,
        wanted: Wanted,
    ) -> Result<Lease, Stop> {
        let dialled = async {
            if wanted == Wanted::Either {
                return self.dial_or_share(dialer, permit).await;
            }
            match self.start(dialer, permit, wanted).await {
                Err(Stop::Failed(Failure::NoCommonProtocol, _))
                    if wanted == Wanted::RatherHttp1 =>
                {
                    self.dial_or_share(dialer, permit).await
                }
                started => started,
            }
        };
        dialer.in_time(permit.target(), dialled).await
    }

    async fn dial_or_share(&self, dialer: &Dialer, permit: &Permit<'_>) -> Result<Lease, Stop> {
        let may_share = || permit.tls() && !self.kept.lock().dials_apart;
        let mut turn = None;
        if may_share() {
            let waited = tokio::time::timeout(SHARE_WITHIN, self.dialling.lock()).await;
            turn = waited.ok().filter(|_| may_share());
            if let Some(lease) = self.kept.lock().lease(Wanted::Either, true) {
                return Ok(lease);
            }
        }
        let started = self.start(dialer, permit, Wanted::Either).await;
        let mut kept = self.kept.lock();
        kept.dials_apart = !matches!(started, Ok(Lease::Http2(_)));
        if let Ok(lease) = &started {
            kept.lacks_http2 = matches!(lease, Lease::Http1(_));
        }
        drop(turn);
        started
    }

    async fn start(
        &self,
        dialer: &Dialer,
        permit: &Permit<'_>,
        wanted: Wanted,
    ) -> Result<Lease, Stop> {
        let target = permit.target();
        if wanted != Wanted::Upgrade
            && let Some((link, proxy)) = dialer.open_forwarder(permit).await?
        {
            let mut connection = http1::Connection::start(link, None, target).await?;
            connection.forwarder = Some(proxy);
            return Ok(Lease::Http1(connection));
        }
        let protocols: &[_] = if wanted == Wanted::Either { &[H2, HTTP1] } else { &[HTTP1] };
        let (link, address) = dialer.open(permit, protocols).await?;
        if !matches!(&link, Link::Right(tls) if tls.get_ref().1.alpn_protocol() == Some(H2)) {
            return http1::Connection::start(link, address, target).await.map(Lease::Http1);
        }
        let connection = http2::Connection::start(link, target).await?;
        let slot = connection.slot();
        self.kept.lock().http2.push((connection, SystemTime::now()));
        Ok(Lease::Http2(slot))
    }
}

fn is_recent(used: SystemTime, now: SystemTime) -> bool {
    now.duration_since(used).is_ok_and(|idle| idle < MAX_IDLE)
}

impl Kept {
    /// After one kept HTTP/1.1 connection turned out closed, `wants_fresh` passes over the others.
    fn lease(&mut self, wanted: Wanted, wants_fresh: bool) -> Option<Lease> {
        let now = SystemTime::now();
        while wanted == Wanted::Either
            && let Some(at) = self.http2.iter().rposition(|(connection, _)| connection.has_room())
        {
            let (connection, used) = &mut self.http2[at];
            if connection.takes_streams() && (!connection.is_idle() || is_recent(*used, now)) {
                *used = now;
                return Some(Lease::Http2(connection.slot()));
            }
            self.http2.remove(at);
        }
        if wants_fresh || (wanted == Wanted::Either && !self.lacks_http2) {
            return None;
        }
        let is_usable = |(connection, used): &(http1::Connection, _)| {
            connection.sender.is_ready()
                && is_recent(*used, now)
                && (wanted != Wanted::Upgrade || connection.forwarder.is_none())
        };
        match self.http1.iter().rposition(is_usable) {
            Some(at) => Some(Lease::Http1(self.http1.remove(at).0)),
            None => {
                self.discard_stale(now);
                None
            }
        }
    }

    fn discard_stale(&mut self, now: SystemTime) {
        self.http1
            .retain(|(connection, used)| !connection.sender.is_closed() && is_recent(*used, now));
        self.http2.retain_mut(|(connection, used)| {
            if !connection.is_idle() {
                *used = now;
            }
            connection.takes_streams() && is_recent(*used, now)
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::UnixStream;
    use tokio_util::either::Either;

    use super::*;
    use crate::http::wire::Wire;

    #[tokio::test]
    async fn a_connection_last_used_before_a_sleep_is_not_tried() {
        let (now, target) = (SystemTime::now(), Authority::parse("a.example:80", None).unwrap());
        for (used, is_leased) in
            [(now, true), (now - 2 * MAX_IDLE, false), (now + 99 * MAX_IDLE, false)]
        {
            let (ours, _theirs) = UnixStream::pair().unwrap();
            let link = Link::Left(Wire::new(Either::Right(ours)));
            let mut connection = http1::Connection::start(link, None, &target).await.unwrap();
            connection.sender.ready().await.unwrap();
            let mut kept = Kept { http1: vec![(connection, used)], ..Kept::default() };
            assert_eq!(kept.lease(Wanted::Http1, false).is_some(), is_leased);
            assert!(kept.http1.is_empty());
        }
    }
}
