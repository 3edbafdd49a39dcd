//! The body that the client gets. It carries the request's audit entry to the end.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::Response;
use hyper::body::{Body, Frame, SizeHint};
use tokio::sync::OwnedSemaphorePermit;

use crate::{
    http::{memory::Backlog, pipeline::Staged},
    proxy::respond::{Dialect, respond},
    report::AuditEntry,
    stop::{Failure, Stop},
    upstream::Download,
};

pub enum Content {
    /// Made by standin itself.
    Own(Bytes),
    Passed(Staged<Download>),
    /// The upstream failed. The client has yet to be told.
    Broken,
}

impl Default for Content {
    fn default() -> Self {
        Self::Own(Bytes::new())
    }
}

#[derive(Default)]
pub struct Reply {
    content: Content,
    entry: Option<Box<AuditEntry>>,
    /// Under a gateway, its place among the tenant's streams.
    place: Option<OwnedSemaphorePermit>,
    backlog: Backlog,
}

impl Reply {
    pub fn new(content: Content, entry: Box<AuditEntry>) -> Self {
        Self { content, entry: Some(entry), ..Self::default() }
    }

    pub fn empty() -> Self {
        Self::default()
    }

    pub fn count_as(&mut self, place: OwnedSemaphorePermit, backlog: Backlog) {
        (self.place, self.backlog) = (Some(place), backlog);
    }

    pub fn stopped(stop: &Stop, entry: Box<AuditEntry>) -> Response<Self> {
        Self::stopped_in(Dialect::Usual, stop, entry)
    }

    /// The reply carries the stop among its extensions.
    pub fn stopped_in(dialect: Dialect, stop: &Stop, mut entry: Box<AuditEntry>) -> Response<Self> {
        let reply = respond(stop, dialect, &mut entry);
        let mut reply = reply.map(|text| Self::new(Content::Own(text), entry));
        reply.extensions_mut().insert(stop.clone());
        reply
    }

    /// Puts other words in place of the body.
    pub fn say(&mut self, text: String) {
        self.content = Content::Own(text.into());
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { content, entry, backlog, .. } = self.get_mut();
        let frame = match content {
            Content::Own(text) => (!text.is_empty()).then(|| Ok(Frame::data(std::mem::take(text)))),
            Content::Passed(body) => ready!(backlog.note(Pin::new(body).poll_frame(cx))),
            Content::Broken => Some(Err(io::ErrorKind::ConnectionAborted.into())),
        };
        match (&frame, entry) {
            (Some(Ok(frame)), Some(entry)) => {
                entry.bytes_down += frame.data_ref().map_or(0, |data| data.len() as u64)
            }
            (Some(Err(error)), Some(entry)) if !matches!(content, Content::Broken) => {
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
            Content::Passed(body) => body.is_end_stream(),
            Content::Broken => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Own(text) => SizeHint::with_exact(text.len() as u64),
            Content::Passed(body) => body.size_hint(),
            Content::Broken => SizeHint::new(),
        }
    }
}
