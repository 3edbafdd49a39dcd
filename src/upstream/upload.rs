//! A request's body. It streams, but can also be read ahead, and sent again while it is short.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, Version};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::held::Held;
use crate::{
    http::memory::{Backlog, Reserved},
    report::Traffic,
    stop::{Failure, Stop},
};

/// Up to this much is kept until the reply begins, in case the origin turns the stream away.
const MAX_REPLAY: usize = 1 << 20;
/// What can pile up of a body that the origin does not read: an HTTP/2 client's window.
const BUFFERS: usize = 1 << 20;
/// How long an HTTP/2 client may go on sending a body that nobody wants.
const LINGER: Duration = Duration::from_secs(5);
/// A client that pauses for longer in a refused body gets its reply at once.
const MAX_PAUSE: Duration = Duration::from_secs(10);

/// Sees each piece from the client before it is kept or passed on, and an empty one whenever the
/// client has nothing yet. Its error ends the upload, so that the origin never has it whole.
pub type Guard = Box<dyn FnMut(&mut Context<'_>, &[u8]) -> Result<(), Stop> + Send>;

#[derive(Default)]
pub struct Upload {
    rest: Rest,
    held: Held,
    reserved: Reserved,
    /// How many pieces of `held` have been passed on.
    passed: usize,
    /// How many bytes of it have not.
    waiting: usize,
    has_forgotten: bool,
    trailers: Option<Box<HeaderMap>>,
}

/// What the client has yet to send.
#[derive(Default)]
struct Rest {
    /// Until it has ended.
    body: Option<Incoming>,
    traffic: Option<Traffic>,
    guard: Option<Guard>,
    lingers: bool,
    backlog: Backlog,
}

impl Drop for Rest {
    fn drop(&mut self) {
        if let Some(mut body) = self.body.take().filter(|_| self.lingers)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(async { tokio::time::timeout(LINGER, discard).await });
        }
    }
}

/// Why an upload ended before its end.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message())]
pub struct Broken(pub Stop);

impl Upload {
    pub fn new(body: Incoming, traffic: Traffic) -> Self {
        let backlog = Backlog::new(body.size_hint().exact(), BUFFERS);
        let body = Some(body).filter(|body| !body.is_end_stream());
        let rest = Rest { body, traffic: Some(traffic), guard: None, lingers: false, backlog };
        Self { rest, ..Self::default() }
    }

    /// Has what an HTTP/2 client still sends after an early reply read and discarded. RFC 9113 8.1
    /// allows a reset instead, but curl 7.88 then loses the reply.
    pub fn linger(&mut self, client: Version) {
        self.rest.lingers = client == Version::HTTP_2;
    }

    pub fn fixed(body: Bytes) -> Self {
        let mut upload = Self { waiting: body.len(), ..Self::default() };
        upload.held.push(body);
        upload
    }

    pub fn guard(&mut self, guard: Guard) {
        self.rest.guard = Some(guard);
    }

    /// Whether the client has sent all of it.
    pub fn is_whole(&self) -> bool {
        self.rest.body.is_none()
    }

    /// Reads the first piece if it is already here. For most bodies that is all of it.
    pub fn take_arrived(&mut self) -> Result<(), Stop> {
        if self.held.len() == 0
            && let Poll::Ready(Some(piece)) =
                self.poll_piece(&mut Context::from_waker(Waker::noop()))?
        {
            self.waiting += piece.len();
            self.held.push(piece);
        }
        Ok(())
    }

    /// Reads until the body ends or passes `limit`, and says whether it ended within it.
    pub async fn read_ahead(&mut self, limit: usize) -> Result<bool, Stop> {
        while !self.is_whole() && self.held.len() <= limit {
            if let Some(piece) = poll_fn(|cx| self.poll_piece(cx)).await? {
                self.waiting += piece.len();
                self.held.push(piece);
                self.reserved
                    .grow_to(self.held.len())
                    .map_err(|full| Failure::TenantAtLimit.because(full))?;
            }
        }
        Ok(self.held.len() <= limit)
    }

    /// Reads the rest and keeps none of it, for a client that reads no reply until it has sent all.
    pub async fn discard(&mut self) {
        while !self.is_whole()
            && let Ok(Ok(_)) =
                tokio::time::timeout(MAX_PAUSE, poll_fn(|cx| self.poll_piece(cx))).await
        {}
    }

    /// All that has been read ahead. It is still sent afterwards.
    pub fn ahead(&mut self) -> Bytes {
        self.held.joined()
    }

    /// The body from its start, unless some of it is gone.
    pub(super) fn rewound(self) -> Option<Self> {
        (!self.has_forgotten).then_some(Self { passed: 0, waiting: self.held.len(), ..self })
    }

    /// Keeps nothing more for a second attempt.
    pub(super) fn commit(&mut self) {
        self.has_forgotten = true;
    }

    /// The client's next bytes, if what came had any.
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Stop>> {
        let Rest { body: Some(body), traffic: Some(traffic), guard, backlog, .. } = &mut self.rest
        else {
            return Poll::Ready(Ok(None));
        };
        let mut check = |cx: &mut Context<'_>, piece: &[u8]| {
            guard.as_mut().map_or(Ok(()), |guard| guard(cx, piece))
        };
        let Poll::Ready(frame) = backlog.note(Pin::new(&mut *body).poll_frame(cx)) else {
            check(cx, &[])?;
            return Poll::Pending;
        };
        match frame.transpose().map_err(|error| broken(&error))?.map(Frame::into_data) {
            Some(Ok(piece)) => {
                traffic.add(piece.len());
                check(cx, &piece)?;
                if body.is_end_stream() {
                    (self.rest.body, self.rest.backlog) = Default::default();
                }
                Poll::Ready(Ok(Some(piece).filter(|piece| !piece.is_empty())))
            }
            last => {
                self.trailers =
                    last.and_then(|frame| frame.err()?.into_trailers().ok()).map(Box::new);
                (self.rest.body, self.rest.backlog) = Default::default();
                Poll::Ready(Ok(None))
            }
        }
    }
}

pub(super) fn broken(error: &dyn std::error::Error) -> Stop {
    Failure::BadRequest.because(format!("the request's body broke off: {error}"))
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Broken;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        let this = self.get_mut();
        if this.waiting > 0 {
            let piece = this.held.pieces()[this.passed].clone();
            (this.passed, this.waiting) = (this.passed + 1, this.waiting - piece.len());
            return Poll::Ready(Some(Ok(Frame::data(piece))));
        }
        if this.has_forgotten
            || this.held.len() > MAX_REPLAY
            || this.reserved.grow_to(this.held.len()).is_err()
        {
            (this.held, this.reserved, this.has_forgotten) =
                (Held::default(), Reserved::default(), true);
        }
        while !this.is_whole() {
            if let Some(piece) = ready!(this.poll_piece(cx)).map_err(Broken)? {
                if !this.has_forgotten {
                    this.held.push(piece.clone());
                }
                return Poll::Ready(Some(Ok(Frame::data(piece))));
            }
        }
        this.has_forgotten |= this.trailers.is_some();
        Poll::Ready(this.trailers.take().map(|trailers| Ok(Frame::trailers(*trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.is_whole() && self.waiting == 0 && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.rest.body.as_ref().map_or(Some(0), |body| body.size_hint().exact()) {
            Some(rest) if self.trailers.is_none() => {
                SizeHint::with_exact(rest.saturating_add(self.waiting as u64))
            }
            _ => SizeHint::new(),
        }
    }
}
