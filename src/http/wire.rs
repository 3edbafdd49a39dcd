//! A socket with a read buffer that exists only while it holds something.
//!
//! rustls asks for 4 KiB at a time, so reading ahead saves most system calls. Freeing the buffer
//! keeps a silent stream cheap. It also lets us look at a connection's start before deciding what
//! to do with it.

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::FutureExt;
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::{TcpStream, UnixStream},
};
use tokio_rustls::{client, server};
use tokio_util::{either::Either, io::poll_read_buf};

use super::records::Records;

const READ_AHEAD: usize = 64 << 10;

pub type Socket = Either<TcpStream, UnixStream>;

/// What a wire can lie over in place of a socket, such as TLS to the gateway.
pub trait Layer: AsyncRead + AsyncWrite + Unpin + Send + Sync + 'static {
    fn has_peer_left(&self) -> bool;
}

impl Layer for server::TlsStream<Wire> {
    fn has_peer_left(&self) -> bool {
        self.get_ref().0.has_peer_left()
    }
}

impl Layer for client::TlsStream<Wire> {
    fn has_peer_left(&self) -> bool {
        self.get_ref().0.has_peer_left()
    }
}

pub struct Wire {
    socket: Either<Socket, Box<dyn Layer>>,
    buffer: Vec<u8>,
    consumed: usize,
    records: Option<Records>,
}

impl Wire {
    pub fn new(socket: Socket) -> Self {
        Self::of(Either::Left(socket))
    }

    pub fn over(layer: impl Layer) -> Self {
        Self::of(Either::Right(Box::new(layer)))
    }

    fn of(socket: Either<Socket, Box<dyn Layer>>) -> Self {
        Self { socket, buffer: Vec::new(), consumed: 0, records: None }
    }

    /// From here on it carries TLS, and an end inside a record is an error of its own kind.
    /// rustls reports that just as it does a missing close_notify, which many servers omit.
    pub fn follow_records(&mut self) {
        self.records = Some(Records::default());
    }

    /// Whether the peer has closed or reset its end, whatever is still unread.
    pub fn has_peer_left(&self) -> bool {
        let readiness = match &self.socket {
            Either::Left(Either::Left(tcp)) => tcp.ready(Interest::READABLE).now_or_never(),
            Either::Left(Either::Right(unix)) => unix.ready(Interest::READABLE).now_or_never(),
            Either::Right(layer) => return layer.has_peer_left(),
        };
        matches!(readiness, Some(Ok(ready)) if ready.is_read_closed())
    }

    pub fn tcp(&self) -> Option<&TcpStream> {
        if let Either::Left(tcp) = self.socket()? { Some(tcp) } else { None }
    }

    /// There is none under a [`Layer`].
    pub fn socket(&self) -> Option<&Socket> {
        if let Either::Left(socket) = &self.socket { Some(socket) } else { None }
    }

    /// What has been read from the socket and not yet passed on.
    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    /// Puts back bytes that a reader took but did not use.
    pub fn put_back(&mut self, bytes: &[u8]) {
        (self.buffer, self.consumed) = ([bytes, self.unread()].concat(), 0);
    }

    pub fn consume(&mut self, count: usize) {
        self.consumed += count;
        if self.consumed == self.buffer.len() {
            (self.buffer, self.consumed) = (Vec::new(), 0);
        }
    }

    /// Reads on, consuming nothing, until `decide` can tell something from the unread bytes.
    pub async fn peek<T>(&mut self, decide: impl Fn(&[u8]) -> Option<T>) -> io::Result<T> {
        loop {
            if let Some(decided) = decide(self.unread()) {
                return Ok(decided);
            }
            if self.unread().len() >= READ_AHEAD {
                return Err(io::ErrorKind::InvalidData.into());
            }
            if poll_fn(|cx| self.poll_fill(cx)).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        ready!(match &self.socket {
            Either::Left(Either::Left(tcp)) => tcp.poll_read_ready(cx),
            Either::Left(Either::Right(unix)) => unix.poll_read_ready(cx),
            Either::Right(_) => Poll::Ready(Ok(())),
        })?;
        self.buffer.reserve(READ_AHEAD.saturating_sub(self.buffer.len()).max(1));
        let read = poll_read_buf(Pin::new(&mut self.socket), cx, &mut self.buffer);
        self.consume(0);
        read
    }

    fn poll_take(&mut self, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.buffer.is_empty() {
            if into.remaining() >= READ_AHEAD / 2 {
                return Pin::new(&mut self.socket).poll_read(cx, into);
            }
            ready!(self.poll_fill(cx))?;
        }
        let count = self.unread().len().min(into.remaining());
        into.put_slice(&self.unread()[..count]);
        self.consume(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = into.filled().len();
        ready!(self.poll_take(cx, into))?;
        match (&mut self.records, &into.filled()[start..]) {
            (Some(records), []) if records.is_inside_one() && into.remaining() > 0 => {
                return Poll::Ready(Err(io::Error::other(
                    "the connection ended inside a TLS record",
                )));
            }
            (Some(records), read) => records.pass(read),
            (None, _) => {}
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match slices {
            // `send` is cheaper than `writev`, which goes through the kernel's layer for files.
            [only] => self.poll_write(cx, only),
            _ => Pin::new(&mut self.socket).poll_write_vectored(cx, slices),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
