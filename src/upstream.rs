//! Everything on the far side: the one dialer, the pool, and HTTP towards origins.

mod bypass;
mod corporate;
mod dial;
mod held;
mod http1;
mod http2;
mod lookup;
mod peer;
mod pool;
mod pulse;
mod upload;

use std::{
    io,
    net::IpAddr,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::Response;
use hyper::body::{Body, Frame, SizeHint};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

pub use self::{
    corporate::UpstreamProxy,
    dial::{Dialer, Network},
    peer::{Peer, PeerUrl},
    pool::Pool,
    upload::Upload,
};
use crate::{
    http::wire::Wire,
    policy::Authority,
    stop::{Failure, Stop},
};

/// The size of a head, both ways. Large tokens exceed HTTP/2's customary 16 KiB.
pub const MAX_HEAD: usize = 128 << 10;

pub type Link = Either<Wire, Box<TlsStream<Wire>>>;

pub struct Answered {
    pub reply: Response<Download>,
    /// After a WebSocket's 101: the connection.
    pub switched: Option<Box<Switched>>,
    /// Known for an HTTP/1 connection that we dialled ourselves.
    pub address: Option<IpAddr>,
}

/// A connection that no longer speaks HTTP.
pub type Switched = Either<Link, hyper_util::rt::TokioIo<hyper::upgrade::Upgraded>>;

/// Why an attempt gave no reply.
enum Setback {
    /// The origin cannot have acted on the request, or may do so twice. The body is there if it
    /// is still whole.
    Retry(Rebuff, Option<Box<Upload>>, String),
    Final(Stop),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rebuff {
    /// The stream was refused, or the connection was lost.
    Failed,
    /// A GOAWAY turned away the first request of its connection.
    FirstTurnedAway,
    /// A GOAWAY turned away a later one, as is routine.
    TurnedAway,
    /// RFC 9113 7.
    Http1Required,
}

fn failed(target: &Authority, cause: impl std::fmt::Display) -> Stop {
    Failure::Upstream.because(format!("no reply from {target}: {cause}"))
}

/// Finds a peer that vanished, as after sleep or a change of network, in about half a minute.
pub fn keep_alive(stream: &TcpStream) -> io::Result<()> {
    let probes = TcpKeepalive::new()
        .with_time(Duration::from_secs(15))
        .with_interval(Duration::from_secs(5));
    SockRef::from(stream).set_tcp_keepalive(&probes.with_retries(4))
}

/// A reply's body, over either protocol. Dropping it before its end cancels the request.
pub enum Download {
    Http1(http1::Receiving),
    Http2(http2::Receiving),
}

impl Body for Download {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Http1(body) => body.poll_frame(cx).map_err(io::Error::other),
            Self::Http2(body) => {
                body.poll_frame(cx).map_err(|error| io::Error::other(http2::describe(&error)))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(receiving) => receiving.body.is_end_stream(),
            Self::Http2(receiving) => receiving.stream.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Http1(receiving) => receiving.body.size_hint(),
            Self::Http2(_) => SizeHint::new(),
        }
    }
}
