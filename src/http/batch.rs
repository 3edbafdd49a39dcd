//! Gathers an HTTP/2 connection's writes.
//!
//! `h2` flushes after every DATA frame, which makes a TLS record and a system call of each. Here
//! what it writes in one turn goes out together when that turn ends, so nothing is delayed.

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// What rustls takes in one write.
const MAX_BATCH: usize = 64 << 10;

/// Give one handle to the connection, and drive that through the other.
pub struct Batched<Io>(Arc<Mutex<Shared<Io>>>);

struct Shared<Io> {
    io: Io,
    unsent: BytesMut,
    needs_flush: bool,
    progress: Progress,
}

/// How often bytes have moved.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub reads: u64,
    pub writes: u64,
}

impl<Io: AsyncWrite + Unpin> Batched<Io> {
    pub fn pair(io: Io) -> (Self, Self) {
        let shared = Arc::new(Mutex::new(Shared {
            io,
            unsent: BytesMut::new(),
            needs_flush: false,
            progress: Progress::default(),
        }));
        (Self(shared.clone()), Self(shared))
    }

    pub async fn drive<F: Future + Unpin>(&self, connection: &mut F) -> F::Output {
        poll_fn(|cx| self.poll_turn(connection, cx)).await
    }

    pub fn poll_turn<F: Future + Unpin>(
        &self,
        connection: &mut F,
        cx: &mut Context<'_>,
    ) -> Poll<F::Output> {
        let outcome = Pin::new(connection).poll(cx);
        let _ = self.0.lock().poll_send(cx);
        outcome
    }

    pub fn progress(&self) -> Progress {
        self.0.lock().progress
    }
}

impl<Io: AsyncWrite + Unpin> Shared<Io> {
    /// What cannot be written is dropped. The peer has closed, and reading finds that out, but
    /// only after its last replies and its GOAWAY, which an error here would lose.
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.needs_flush {
            return Poll::Ready(());
        }
        while !self.unsent.is_empty()
            && let Ok(written @ 1..) = ready!(Pin::new(&mut self.io).poll_write(cx, &self.unsent))
        {
            self.unsent.advance(written);
            self.progress.writes += 1;
        }
        self.unsent = BytesMut::new();
        let _ = ready!(Pin::new(&mut self.io).poll_flush(cx));
        self.needs_flush = false;
        Poll::Ready(())
    }
}

impl<Io: AsyncRead + Unpin> AsyncRead for Batched<Io> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut shared = self.0.lock();
        let read = ready!(Pin::new(&mut shared.io).poll_read(cx, into));
        shared.progress.reads += 1;
        Poll::Ready(read)
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Batched<Io> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut shared = self.0.lock();
        if shared.unsent.len() == MAX_BATCH {
            ready!(shared.poll_send(cx));
        }
        let (before, unsent) = (shared.unsent.len(), &mut shared.unsent);
        unsent.reserve(MAX_BATCH - before);
        for slice in slices {
            unsent.extend_from_slice(&slice[..slice.len().min(MAX_BATCH - unsent.len())]);
        }
        shared.needs_flush = true;
        Poll::Ready(Ok(shared.unsent.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut shared = self.0.lock();
        ready!(shared.poll_send(cx));
        Pin::new(&mut shared.io).poll_shutdown(cx)
    }
}
