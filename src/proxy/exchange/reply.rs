//! The body that the client gets. It carries the request's audit entry to the end.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::Response;
use hyper::body::{Body, Frame, SizeHint};

use crate::{
    credential::mask::Masked,
    proxy::{
        stop::{Failure, Stop},
        upstream::Download,
    },
    report::Entry,
};

pub enum Content {
    /// Made by standin itself.
    Own(Bytes),
    Plain(Download),
    Masked(Masked<Download>),
    /// The upstream failed. The client has yet to be told.
    Broken,
}

impl Default for Content {
    fn default() -> Self {
        Self::Own(Bytes::new())
    }
}

pub struct Reply {
    content: Content,
    entry: Option<Box<Entry>>,
}

impl Reply {
    pub fn new(content: Content, entry: Box<Entry>) -> Self {
        Self { content, entry: Some(entry) }
    }

    pub fn empty() -> Self {
        Self { content: Content::default(), entry: None }
    }

    pub fn stopped(stop: &Stop, mut entry: Box<Entry>) -> Response<Self> {
        stop.answer(&mut entry).map(|text| Self::new(Content::Own(text), entry))
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { content, entry } = self.get_mut();
        let frame = match content {
            Content::Own(text) => (!text.is_empty()).then(|| Ok(Frame::data(std::mem::take(text)))),
            Content::Plain(body) => ready!(Pin::new(body).poll_frame(cx)),
            Content::Masked(body) => ready!(Pin::new(body).poll_frame(cx)),
            Content::Broken => {
                return Poll::Ready(Some(Err(io::ErrorKind::ConnectionAborted.into())));
            }
        };
        match (&frame, entry) {
            (Some(Ok(frame)), Some(entry)) => {
                entry.bytes_down += frame.data_ref().map_or(0, |data| data.len() as u64)
            }
            (Some(Err(error)), Some(entry)) => {
                Failure::Upstream.because(format!("a reply was cut short: {error}")).record(entry);
                // hyper drops what it has buffered on an error, so let it flush first.
                *content = Content::Broken;
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            _ => {}
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Own(text) => text.is_empty(),
            Content::Plain(body) => body.is_end_stream(),
            Content::Masked(body) => body.is_end_stream(),
            Content::Broken => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Own(text) => SizeHint::with_exact(text.len() as u64),
            Content::Plain(body) => body.size_hint(),
            Content::Masked(body) => body.size_hint(),
            Content::Broken => SizeHint::new(),
        }
    }
}
