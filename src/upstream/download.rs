//! A reply's body, over either protocol. Dropping it before its end cancels the request.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

use super::{http1, http2};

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
