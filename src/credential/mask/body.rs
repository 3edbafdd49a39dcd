//! A reply's body, masked as it streams.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Body, Frame, SizeHint};

use super::{Mask, Masker};

pub enum Masked<B> {
    Plain(Plain<B>),
    /// Decoded, masked and encoded again.
    Coded(UnsyncBoxBody<Bytes, io::Error>),
}

pub struct Plain<B> {
    body: B,
    masker: Masker,
    has_ended: bool,
    /// Waits while the held-back tail goes out.
    trailers: Option<Box<HeaderMap>>,
}

impl<B> Masked<B> {
    pub(super) fn new(body: B, mask: Mask) -> Self {
        Self::Plain(Plain { body, masker: Masker::new(mask), has_ended: false, trailers: None })
    }
}

impl<B: Body<Data = Bytes, Error = io::Error> + Unpin> Plain<B> {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while !self.has_ended {
            let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
            let data = match frame.map(Frame::into_data) {
                Some(Ok(data)) => self.masker.push(data),
                last => {
                    self.has_ended = true;
                    self.trailers =
                        last.and_then(|frame| frame.err()?.into_trailers().ok()).map(Box::new);
                    self.masker.finish()
                }
            };
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        Poll::Ready(self.trailers.take().map(|mut trailers| {
            self.masker.mask.headers(&mut trailers);
            Ok(Frame::trailers(*trailers))
        }))
    }
}

impl<B: Body<Data = Bytes, Error = io::Error> + Unpin> Body for Masked<B> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Plain(plain) => plain.poll_frame(cx),
            Self::Coded(coded) => Pin::new(coded).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Plain(Plain { body, masker, has_ended, trailers }) => {
                (*has_ended || body.is_end_stream()) && masker.held() == 0 && trailers.is_none()
            }
            Self::Coded(coded) => coded.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Plain(Plain { body, masker, .. }) => {
                let exact = body.size_hint().exact().map(|left| left + masker.held() as u64);
                exact.map_or_else(SizeHint::new, SizeHint::with_exact)
            }
            Self::Coded(coded) => coded.size_hint(),
        }
    }
}
