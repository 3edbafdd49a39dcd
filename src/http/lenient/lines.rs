//! Stands between an HTTP/1.1 client and hyper, for what hyper has no setting for: it encodes raw
//! bytes in a target, withholds hyper's bare reply to a malformed head, and notices a client that
//! leaves while its upload is blocked.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use bytes::{Buf, Bytes};
use hyper::rt::Timer;
use hyper_util::rt::TokioTimer;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::Sleep,
};
use tokio_rustls::server::TlsStream;

use super::target::Escaper;
use crate::http::wire::Wire;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// A client's connection, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Unpin {
    fn wire(&self) -> &Wire;
}

impl Stream for Wire {
    fn wire(&self) -> &Wire {
        self
    }
}

impl Stream for Box<TlsStream<Wire>> {
    fn wire(&self) -> &Wire {
        self.get_ref().0
    }
}

/// Where hyper is in a request.
#[derive(Default, Clone, Copy)]
enum Place {
    #[default]
    Method,
    BeforeTarget,
    Target(Escaper),
    Headers,
    Answering {
        has_body: bool,
    },
}

/// Follows hyper from request to request. As hyper's timer it is set whenever hyper begins to wait
/// for a head, so nothing here has to find where a body ends, and no body is ever changed.
#[derive(Default, Clone)]
pub struct Follower(Arc<Mutex<Place>>);

impl Follower {
    pub fn answering(&self, has_body: bool) {
        *self.0.lock() = Place::Answering { has_body };
    }

    pub fn is_answering(&self) -> bool {
        matches!(*self.0.lock(), Place::Answering { .. })
    }
}

impl Timer for Follower {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn hyper::rt::Sleep>> {
        self.sleep_until(self.now() + duration)
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn hyper::rt::Sleep>> {
        *self.0.lock() = Place::Method;
        TokioTimer::new().sleep_until(deadline)
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn hyper::rt::Sleep>>, deadline: Instant) {
        *self.0.lock() = Place::Method;
        TokioTimer::new().reset(sleep, deadline);
    }

    fn now(&self) -> Instant {
        TokioTimer::new().now()
    }
}

impl Place {
    /// Moves on through bytes that were read, and gives them anew if they must change.
    fn pass(&mut self, read: &[u8]) -> Option<Vec<u8>> {
        for (at, byte) in read.iter().enumerate() {
            *self = match (*self, byte) {
                (Self::Headers | Self::Answering { .. }, _) => return None,
                (Self::Method, b'A'..=b'Z' | b'-' | b'\r' | b'\n') => Self::Method,
                (Self::Method, b' ') => Self::BeforeTarget,
                (Self::BeforeTarget, b'/' | b'h' | b'H') => {
                    return self.pass_target(Escaper::default(), read, at);
                }
                (Self::Target(escaper), _) => return self.pass_target(escaper, read, at),
                _ => Self::Headers,
            };
        }
        None
    }

    fn pass_target(&mut self, mut escaper: Escaper, read: &[u8], start: usize) -> Option<Vec<u8>> {
        let end = memchr::memchr2(b' ', b'\n', &read[start..]).map(|length| start + length);
        let (piece, rest) = read.split_at(end.unwrap_or(read.len()));
        let escaped = escaper.escaped(&piece[start..]);
        *self = end.map_or(Self::Target(escaper), |_| Self::Headers);
        Some([&read[..start], &escaped?, rest].concat())
    }
}

pub struct Lines<'a, Io> {
    io: &'a mut Io,
    follower: Follower,
    /// Read from the client, and not yet by hyper.
    pub unread: Bytes,
    /// The status with which hyper would have answered a head that it could not read.
    pub withheld: Option<[u8; 3]>,
    is_writing: bool,
    /// Whether hyper is waiting to read, and so will itself see the client leave.
    is_listening: bool,
    next_look: Option<Pin<Box<Sleep>>>,
}

impl<'a, Io: Stream> Lines<'a, Io> {
    pub fn new(io: &'a mut Io, follower: Follower) -> Self {
        Self {
            io,
            follower,
            unread: Bytes::new(),
            withheld: None,
            is_writing: false,
            is_listening: false,
            next_look: None,
        }
    }

    /// The socket stays readable while a body waits in it, so its end wakes nobody.
    fn check_client(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        if self.is_listening
            || !matches!(*self.follower.0.lock(), Place::Answering { has_body: true })
        {
            return Ok(());
        }
        let look = self.next_look.get_or_insert_with(|| Box::pin(tokio::time::sleep(LOOK_EVERY)));
        while look.as_mut().poll(cx).is_ready() {
            if self.io.wire().has_peer_left() {
                return Err(io::ErrorKind::ConnectionReset.into());
            }
            look.as_mut().reset(tokio::time::Instant::now() + LOOK_EVERY);
        }
        Ok(())
    }
}

impl<Io: Stream> AsyncRead for Lines<'_, Io> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            let start = into.filled().len();
            let read = Pin::new(&mut *self.io).poll_read(cx, into);
            self.is_listening = read.is_pending();
            ready!(read)?;
            let changed = self.follower.0.lock().pass(&into.filled()[start..]);
            let Some(changed) = changed else { return Poll::Ready(Ok(())) };
            into.set_filled(start);
            self.unread = changed.into();
        }
        let count = self.unread.len().min(into.remaining());
        into.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl<Io: Stream> AsyncWrite for Lines<'_, Io> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // A reply that begins while there is no request to answer is hyper's own.
        if !self.is_writing
            && !matches!(*self.follower.0.lock(), Place::Answering { .. })
            && let [head] = slices
            && let Some(status) = head.get("HTTP/1.1 ".len()..).and_then(<[u8]>::first_chunk)
        {
            self.withheld = Some(*status);
            return Poll::Ready(Ok(head.len()));
        }
        self.is_writing = true;
        Pin::new(&mut *self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper calls this at the end of each turn in which it has written all that it had.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.is_writing = false;
        self.check_client(cx)?;
        Pin::new(&mut *self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.withheld {
            Some(_) => Poll::Ready(Ok(())),
            None => Pin::new(&mut *self.io).poll_shutdown(cx),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_target_changes_wherever_the_request_is_cut() {
        let sent = b"\r\nPUT /<a>?\"b\" HTTP/1.1\r\nX: <c>\r\n\r\nGET /<d> HTTP/1.1\r\n";
        let expected = b"\r\nPUT /%3Ca%3E?%22b%22 HTTP/1.1\r\nX: <c>\r\n\r\nGET /<d> HTTP/1.1\r\n";
        for step in 1..=sent.len() {
            let mut place = Place::default();
            let pass = |piece: &[u8]| place.pass(piece).unwrap_or(piece.to_vec());
            assert_eq!(sent.chunks(step).flat_map(pass).collect::<Vec<_>>(), expected);
        }
    }
}
