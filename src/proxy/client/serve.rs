//! Speaks HTTP to a client, with every one of hyper's limits set on purpose.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{Method, Request, Response, Version};
use http_body_util::Full;
use hyper::{
    body::{Body, Incoming},
    ext::ReasonPhrase,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use super::{
    admit::{self, Next},
    hosted::PATIENCE,
};
use crate::{
    http::{
        batch::Batched,
        lenient::{
            frames::Frames,
            hpack,
            lines::{Follower, Lines, Stream},
        },
        turns,
        wire::Wire,
    },
    proxy::{
        Proxy, Route,
        exchange::{self, Reply, Via},
        respond::{Dialect, respond},
    },
    report::{AuditEntry, Reporter},
    stop::{Failure, Stop},
    upstream::MAX_HEAD,
};

/// For a request's head to arrive on a new connection, and for a TLS handshake.
pub const OPENING_TIMEOUT: Duration = Duration::from_secs(30);
/// For the next head inside a CONNECT. Longer than clients keep an idle connection, so they close first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a client that is still sending gets to read our reply, which a reset would erase.
const LINGER: Duration = Duration::from_secs(2);
const LOOK_FOR_REQUESTS: Duration = Duration::from_millis(50);
const ENCODE_TARGET: &str =
    "have the client send valid HTTP, with spaces and control characters in a URL percent-encoded";
const MAX_STREAMS: u32 = 256;
const STREAM_WINDOW: u32 = 1 << 20;

/// One client's connection, at one layer: to the proxy itself, or inside a CONNECT.
pub struct Session {
    pub proxy: Arc<Proxy>,
    pub via: Via,
    has_requests: AtomicBool,
    /// What the connection becomes after the reply now being sent.
    next: Mutex<Option<Next>>,
}

impl Session {
    pub fn new(proxy: Arc<Proxy>, via: Via) -> Arc<Self> {
        Arc::new(Self { proxy, via, has_requests: AtomicBool::new(false), next: Mutex::new(None) })
    }

    pub fn has_requests(&self) -> bool {
        self.has_requests.load(Relaxed)
    }

    async fn answer(
        self: Arc<Self>,
        mut request: Request<Incoming>,
    ) -> Result<Response<Reply>, Infallible> {
        self.has_requests.store(true, Relaxed);
        if request.version() == Version::HTTP_2 && !hpack::restore(&mut request) {
            let why = "the request is malformed: its target is not a path of under 64 KiB";
            let stop = Failure::BadRequest.because(why).mended_by(ENCODE_TARGET);
            return Ok(Reply::stopped(&stop, self.unread_entry()));
        }
        Ok(match &self.proxy.persona {
            None => self.route(request).await,
            Some(persona) => {
                let route: Route = Box::new(|request| Box::pin(self.route(request)));
                persona.answer(self.proxy.reporter(), &self.via, request, route).await
            }
        })
    }

    /// For a request that could not be read.
    fn unread_entry(&self) -> Box<AuditEntry> {
        let mut entry = AuditEntry::new(self.proxy.reporter(), None);
        entry.target = self.via.target().cloned();
        entry
    }

    async fn route(&self, request: Request<Incoming>) -> Response<Reply> {
        let (proxy, is_outer) = (&self.proxy, matches!(self.via, Via::Proxy));
        let (reply, next) = if is_outer
            && let Err(stop) = (proxy.access.check_token(request.headers()))
                .and_then(|()| proxy.check_proof(request.headers()))
        {
            let entry = AuditEntry::new(proxy.reporter(), Some((request.method(), request.uri())));
            (Reply::stopped(&stop, entry), None)
        } else if is_outer && request.method() == Method::CONNECT {
            Box::pin(admit::answer(proxy, request)).await
        } else {
            let (reply, relay) = match &proxy.hosting {
                None => exchange::exchange(proxy, &self.via, request).await,
                Some(hosting) => Box::pin(hosting.exchange(proxy, &self.via, request)).await,
            };
            (reply, relay.map(Next::Relay))
        };
        if next.is_some() {
            *self.next.lock() = next;
        }
        reply
    }
}

pub enum Ending {
    Closed,
    /// A reply was cut short, which must not look like its end.
    Aborted,
    /// With any bytes that came after the request.
    Upgraded(Next, Vec<u8>),
}

pub async fn http1<Io: Stream>(session: &Arc<Session>, io: &mut Io) -> Ending {
    let is_inside = matches!(session.via, Via::Inside { .. });
    let follower = Follower::default();
    let service = service_fn(|request: Request<Incoming>| {
        follower.answering(!request.body().is_end_stream());
        Box::pin(session.clone().answer(request))
    });
    // `half_close` stays off: with it, a client that has gone is not noticed until the next write.
    let mut connection = Box::new(
        (http1::Builder::new().timer(follower.clone()).preserve_header_case(true))
            .header_read_timeout(if is_inside { IDLE_TIMEOUT } else { OPENING_TIMEOUT })
            .max_header_size(MAX_HEAD)
            .serve_connection(TokioIo::new(Lines::new(io, follower.clone())), service),
    );
    let outcome = match session.proxy.draining.run_until_cancelled(&mut *connection).await {
        Some(outcome) => outcome,
        None => loop {
            let was_silent = !follower.is_answering();
            if session.proxy.hosting.is_some() {
                match timeout(PATIENCE, &mut *connection).await {
                    Ok(outcome) => break outcome,
                    Err(_) if !was_silent || follower.is_answering() => continue,
                    Err(_) => {}
                }
            }
            Pin::new(&mut *connection).graceful_shutdown();
            break (&mut *connection).await;
        },
    };
    let (early_bytes, withheld) = {
        let parts = connection.into_parts();
        let lines = parts.io.inner();
        ([&parts.read_buf[..], &lines.unread].concat(), lines.withheld)
    };
    let next = session.next.lock().take();
    match (outcome, next) {
        (Ok(()), Some(next)) => return Ending::Upgraded(next, early_bytes),
        (Ok(()), None) => {}
        (Err(error), _) if error.is_parse() => {
            Box::pin(refuse_head(session, io, error, withheld)).await
        }
        (Err(error), _) if error.is_user() => return Ending::Aborted,
        (Err(_), _) => return Ending::Closed,
    }
    if !session.proxy.draining.is_cancelled() || session.proxy.hosting.is_some() {
        linger(io).await;
    }
    Ending::Closed
}

pub async fn http2<Io: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
    session: &Arc<Session>,
    io: Io,
) {
    let service = service_fn(|request| Box::pin(session.clone().answer(request)));
    let (io, batch) = Batched::pair(Frames::new(io));
    // With a window for every stream at once, one stalled upload holds up no other.
    let mut connection = http2::Builder::new(turns::Executor)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
        .max_header_list_size(MAX_HEAD as u32)
        .serve_connection(TokioIo::new(io), service);
    let stays_unused = async {
        tokio::time::sleep(IDLE_TIMEOUT).await;
        if session.has_requests() {
            std::future::pending().await
        }
    };
    // Some clients give up if a GOAWAY comes before their first request.
    let is_to_leave = async {
        session.proxy.draining.cancelled().await;
        let used = async {
            while !session.has_requests() {
                tokio::time::sleep(LOOK_FOR_REQUESTS).await;
            }
        };
        tokio::select! { () = used => {}, () = session.proxy.out_of_patience() => {} }
    };
    tokio::select! {
        biased;
        _ = batch.drive(&mut connection) => {}
        () = stays_unused => {}
        () = is_to_leave => {
            if session.has_requests() {
                Pin::new(&mut connection).graceful_shutdown();
                let _ = batch.drive(&mut connection).await;
            }
        }
    }
}

/// Answers and records a head that hyper could not read, with the status that hyper chose.
async fn refuse_head(
    session: &Session,
    io: &mut impl Stream,
    error: hyper::Error,
    status: Option<[u8; 3]>,
) {
    let why = format!("a request is malformed: {error}");
    let stop = match status.as_ref() {
        Some(b"414") => Failure::TargetTooLong.because(why),
        Some(b"431") => Failure::HeadTooLarge.because(why),
        _ => Failure::BadRequest.because(why).mended_by(ENCODE_TARGET),
    };
    if status.is_none() {
        return stop.record(&mut session.unread_entry());
    }
    let (head, body) = respond(&stop, Dialect::Usual, &mut session.unread_entry()).into_parts();
    let mut reply = format!("HTTP/1.1 {} ", head.status.as_str()).into_bytes();
    reply.extend(head.extensions.get().map_or(&[][..], ReasonPhrase::as_bytes));
    for (name, value) in &head.headers {
        reply.extend([b"\r\n", name.as_str().as_bytes(), b": ", value.as_bytes()].concat());
    }
    reply
        .extend(format!("\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len()).bytes());
    reply.extend(body);
    let _ = timeout(LINGER, async { io.write_all(&reply).await.and(io.shutdown().await) }).await;
}

/// Answers the first request of a client that may not stay.
pub async fn turn_away(reporter: Arc<Reporter>, mut wire: Wire, stop: Stop) {
    let reply =
        respond(&stop, Dialect::Usual, &mut AuditEntry::new(&reporter, None)).map(Full::new);
    let service = service_fn(|_| std::future::ready(Ok::<_, Infallible>(reply.clone())));
    let connection =
        http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(&mut wire), service);
    let _ = timeout(LINGER, connection).await;
}

async fn linger(io: &mut (impl AsyncRead + Unpin)) {
    let mut discarded = Vec::with_capacity(4096);
    let _ = timeout(LINGER, async {
        while let Ok(1..) = io.read_buf(&mut discarded).await {
            discarded.clear();
        }
    })
    .await;
}
