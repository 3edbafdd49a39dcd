//! A request's body. It streams, but can also be read ahead, and sent again while it is short.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::HeaderMap;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use smallvec::SmallVec;

use crate::{
    proxy::stop::{Failure, Stop},
    report::Traffic,
};

/// Up to this much is kept until the reply begins, in case the origin turns the stream away.
const MAX_REPLAY: usize = 1 << 20;

#[derive(Default)]
pub struct Upload {
    /// What the client has yet to send, and where to count it.
    rest: Option<(Incoming, Traffic)>,
    kept: SmallVec<[Bytes; 1]>,
    kept_bytes: usize,
    /// How many of `kept` have been passed on.
    passed: usize,
    has_forgotten: bool,
    trailers: Option<Box<HeaderMap>>,
}

impl Upload {
    pub fn new(body: Incoming, traffic: Traffic) -> Self {
        Self { rest: (!body.is_end_stream()).then_some((body, traffic)), ..Self::default() }
    }

    pub fn fixed(body: Bytes) -> Self {
        Self { kept_bytes: body.len(), kept: [body].into(), ..Self::default() }
    }

    /// Reads until the body ends or passes `limit`, and says whether it ended within it.
    pub async fn read_ahead(&mut self, limit: usize) -> Result<bool, Stop> {
        while self.rest.is_some() && self.kept_bytes <= limit {
            poll_fn(|cx| self.poll_more(cx)).await.map_err(|error| broken(&error))?;
        }
        Ok(self.kept_bytes <= limit)
    }

    /// The whole body, if it is within `limit`. It is still sent afterwards.
    pub async fn whole(&mut self, limit: usize) -> Result<Option<Bytes>, Stop> {
        if self.size_hint().lower() > limit as u64 || !self.read_ahead(limit).await? {
            return Ok(None);
        }
        if self.kept.len() > 1 {
            self.kept = [self.kept.concat().into()].into();
        }
        Ok(Some(self.kept.first().cloned().unwrap_or_default()))
    }

    /// The body from its start, unless some of it is gone.
    pub(super) fn rewound(self) -> Option<Self> {
        (!self.has_forgotten).then_some(Self { passed: 0, ..self })
    }

    /// Keeps nothing more for a second attempt.
    pub(super) fn commit(&mut self) {
        self.has_forgotten = true;
    }

    fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        let Some((body, traffic)) = &mut self.rest else { return Poll::Ready(Ok(())) };
        let has_more =
            match ready!(Pin::new(&mut *body).poll_frame(cx)).transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => {
                    traffic.add(data.len());
                    self.kept_bytes += data.len();
                    self.kept.extend((!data.is_empty()).then_some(data));
                    !body.is_end_stream()
                }
                last => {
                    self.trailers =
                        last.and_then(|frame| frame.err()?.into_trailers().ok()).map(Box::new);
                    false
                }
            };
        self.rest.take_if(|_| !has_more);
        Poll::Ready(Ok(()))
    }
}

pub(super) fn broken(error: &dyn std::error::Error) -> Stop {
    Failure::BadRequest.because(format!("the request's body broke off: {error}"))
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        while this.passed == this.kept.len() {
            if this.has_forgotten || this.kept_bytes > MAX_REPLAY {
                this.kept.clear();
                (this.kept_bytes, this.passed, this.has_forgotten) = (0, 0, true);
            }
            if this.rest.is_none() {
                this.has_forgotten |= this.trailers.is_some();
                return Poll::Ready(
                    this.trailers.take().map(|trailers| Ok(Frame::trailers(*trailers))),
                );
            }
            ready!(this.poll_more(cx))?;
        }
        this.passed += 1;
        Poll::Ready(Some(Ok(Frame::data(this.kept[this.passed - 1].clone()))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_none() && self.passed == self.kept.len() && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let waiting: usize = self.kept[self.passed..].iter().map(Bytes::len).sum();
        match self.rest.as_ref().map_or(Some(0), |(body, _)| body.size_hint().exact()) {
            Some(rest) if self.trailers.is_none() => {
                SizeHint::with_exact(rest.saturating_add(waiting as u64))
            }
            _ => SizeHint::new(),
        }
    }
}
