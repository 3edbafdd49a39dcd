//! Many streams over the one pair of pipes that an engine offers. They are HTTP/2 tunnels, so one
//! that nobody reads holds up no other.
//!
//! Each stream has a number, by which the two sides meet. standin opens them all.

use std::{
    collections::HashMap,
    convert::Infallible,
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Empty;
use hyper::{
    body::Incoming,
    client, server,
    service::service_fn,
    upgrade::{self, OnUpgrade, Upgraded},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::Notify,
};
use tokio_util::task::AbortOnDropHandle;

const WINDOW: u32 = 256 << 10;
/// Each can fill its window without filling the connection's. More than this wait their turn.
const MAX_STREAMS: u32 = 4096;

pub type Stream = TokioIo<Upgraded>;

#[derive(Clone)]
pub struct Streams {
    side: Side,
    /// standin's numbers are even, and the sidecar's odd.
    next: Arc<AtomicU64>,
}

#[derive(Clone)]
enum Side {
    Standin(client::conn::http2::SendRequest<Empty<Bytes>>),
    Sidecar(Arc<Opened>),
}

/// The streams that standin has opened, until the sidecar comes for them.
#[derive(Default)]
struct Opened {
    by_number: Mutex<HashMap<u64, OnUpgrade>>,
    grown: Notify,
}

impl Streams {
    /// standin's side. Dropping the task closes the pipes.
    pub async fn open(
        mut pipes: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> io::Result<(Self, AbortOnDropHandle<()>)> {
        // hyper would keep the pipes for as long as any stream was open.
        let (ours, mut theirs) = tokio::io::duplex(WINDOW as usize);
        let carry = async move { _ = tokio::io::copy_bidirectional(&mut pipes, &mut theirs).await };
        let carrying = AbortOnDropHandle::new(tokio::spawn(carry));
        let (sender, connection) = client::conn::http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW * MAX_STREAMS)
            .max_local_error_reset_streams(None)
            .handshake(TokioIo::new(ours))
            .await
            .map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok((Self { side: Side::Standin(sender), next: Arc::new(2.into()) }, carrying))
    }

    /// The sidecar's side, and the task that carries the streams until standin has gone.
    pub fn accept(
        pipes: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> (Self, AbortOnDropHandle<()>) {
        let opened = Arc::new(Opened::default());
        let streams = Self { side: Side::Sidecar(opened.clone()), next: Arc::new(3.into()) };
        let note = service_fn(move |request: Request<Incoming>| {
            if let Some(number) = request.uri().host().and_then(|host| host.parse().ok()) {
                opened.by_number.lock().insert(number, upgrade::on(request));
                opened.grown.notify_waiters();
            }
            std::future::ready(Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new())))
        });
        let connection = server::conn::http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW * MAX_STREAMS)
            .max_concurrent_streams(MAX_STREAMS)
            .max_local_error_reset_streams(None)
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .serve_connection(TokioIo::new(pipes), note);
        (streams, AbortOnDropHandle::new(tokio::spawn(async { _ = connection.await })))
    }

    /// One that neither side has used, to be told to the other.
    pub fn new_number(&self) -> u64 {
        self.next.fetch_add(2, Ordering::Relaxed)
    }

    pub async fn meet(&self, number: u64) -> io::Result<Stream> {
        let upgraded = match &self.side {
            Side::Standin(sender) => {
                let request = Request::connect(format!("{number}:1")).body(Empty::new());
                let reply = sender.clone().send_request(request.map_err(io::Error::other)?).await;
                upgrade::on(reply.map_err(io::Error::other)?)
            }
            Side::Sidecar(opened) => loop {
                let grown = opened.grown.notified();
                if let Some(upgraded) = opened.by_number.lock().remove(&number) {
                    break upgraded;
                }
                grown.await;
            },
        };
        upgraded.await.map(TokioIo::new).map_err(io::Error::other)
    }
}
