//! A reply's body as it leaves the pipeline.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Body, Frame, SizeHint};

use super::Pipeline;

pub enum Staged<B> {
    Untouched(B),
    Plain(Plain<B>),
    Coded(UnsyncBoxBody<Bytes, io::Error>),
}

pub struct Plain<B> {
    body: B,
    stages: Pipeline,
    /// How many bytes the stages owe, if they keep the length.
    held: Option<u64>,
    has_ended: bool,
    /// Waits while what was held back goes out.
    trailers: Option<Box<HeaderMap>>,
}

impl<B> Staged<B> {
    pub(super) fn plain(body: B, stages: Pipeline) -> Self {
        let held = stages.keeps_length().then_some(0);
        Self::Plain(Plain { body, stages, held, has_ended: false, trailers: None })
    }
}

impl<B: Body<Data = Bytes, Error = io::Error> + Unpin> Plain<B> {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while !self.has_ended {
            let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
            let piece = match frame.map(Frame::into_data) {
                Some(Ok(piece)) => {
                    // A body that has given its whole length is not polled again.
                    self.has_ended = self.body.is_end_stream();
                    piece
                }
                last => {
                    self.has_ended = true;
                    self.trailers =
                        last.and_then(|frame| frame.err()?.into_trailers().ok()).map(Box::new);
                    Bytes::new()
                }
            };
            let taken = piece.len() as u64;
            let given =
                if self.has_ended { self.stages.finish(piece) } else { self.stages.push(piece) }?;
            self.held = self.held.map(|held| (held + taken).saturating_sub(given.len() as u64));
            if !given.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(given))));
            }
        }
        Poll::Ready(self.trailers.take().map(|mut trailers| {
            self.stages.trailers(&mut trailers);
            Ok(Frame::trailers(*trailers))
        }))
    }
}

impl<B: Body<Data = Bytes, Error = io::Error> + Unpin> Body for Staged<B> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Untouched(body) => Pin::new(body).poll_frame(cx),
            Self::Plain(plain) => plain.poll_frame(cx),
            Self::Coded(coded) => Pin::new(coded).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Untouched(body) => body.is_end_stream(),
            Self::Plain(plain) => plain.has_ended && plain.trailers.is_none(),
            Self::Coded(coded) => coded.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Untouched(body) => body.size_hint(),
            Self::Plain(Plain { body, held, .. }) => (body.size_hint().exact().zip(*held))
                .map_or_else(SizeHint::new, |(left, held)| SizeHint::with_exact(left + held)),
            Self::Coded(coded) => coded.size_hint(),
        }
    }
}
