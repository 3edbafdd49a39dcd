//! Passes a reply through stages, which see its body decoded and as it streams.
//!
//! However many stages there are, the body is decoded once and encoded at most once. A reply that
//! has no stage is not touched. Nothing here knows what a stage is for.

mod body;
mod codec;
mod coded;
mod coding;
mod gzip;
mod watched;
mod whole;

use std::io;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Response, StatusCode, response::Parts};
use hyper::body::Body;
use smallvec::SmallVec;

use self::coding::Coding;
pub use self::{
    body::Staged,
    coding::{Unscannable, ask_for_scannable},
    whole::decode_whole,
};

/// Starts of the names of headers that describe the bytes as the origin sent them.
const OF_THE_BYTES: [&str; 7] = [
    "content-md5",
    "content-digest",
    "content-range",
    "repr-digest",
    "digest",
    "x-amz-checksum-",
    "x-goog-hash",
];

/// One thing that is done to a reply. An error cuts the reply short.
pub trait Stage: Send {
    fn head(&mut self, _: &mut Parts) {}

    /// Asked after [`head`](Self::head). If not, it sees no more of the reply.
    fn wants_body(&self) -> bool {
        true
    }

    /// Takes the next piece of the body, and gives what can go on now.
    fn push(&mut self, piece: Bytes) -> io::Result<Bytes>;

    /// Gives what was held back. It is not called for a reply that has no body or breaks off.
    fn finish(&mut self) -> io::Result<Bytes>;

    fn trailers(&mut self, _: &mut HeaderMap) {}

    /// Whether it always gives as many bytes as it takes. If not, the reply loses its length.
    fn keeps_length(&self) -> bool {
        false
    }

    /// False promises that all it has given so far is what it took. While that holds of every
    /// stage, a compressed reply need not be encoded again.
    fn has_changed(&self) -> bool {
        true
    }

    /// True promises that it changes nothing and never fails. A reply whose stages all say so
    /// passes as it was sent, and is not refused for a coding that cannot be read.
    fn only_watches(&self) -> bool {
        false
    }

    /// A stage for the bytes of a compressed reply that is not encoded again. They can carry text
    /// that decoding drops, such as a gzip header's comment.
    fn for_coded_bytes(&self) -> Option<Box<dyn Stage>> {
        None
    }
}

/// Stages, in the order in which a reply meets them.
#[derive(Default)]
pub struct Pipeline(SmallVec<[Box<dyn Stage>; 2]>);

impl FromIterator<Box<dyn Stage>> for Pipeline {
    fn from_iter<I: IntoIterator<Item = Box<dyn Stage>>>(stages: I) -> Self {
        Self(stages.into_iter().collect())
    }
}

impl Pipeline {
    /// Adds a stage, if this reply needs it.
    pub fn then(mut self, stage: Option<impl Stage + 'static>) -> Self {
        if let Some(stage) = stage {
            self.0.push(Box::new(stage));
        }
        self
    }

    /// Puts a stage before all others, if this reply needs it.
    pub fn after(mut self, stage: Option<Box<impl Stage + 'static>>) -> Self {
        if let Some(stage) = stage {
            self.0.insert(0, stage);
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub async fn run<B>(mut self, reply: Response<B>) -> Result<Response<Staged<B>>, Unscannable>
    where
        B: Body<Data = Bytes, Error = io::Error> + Send + Unpin + 'static,
    {
        let (mut head, body) = reply.into_parts();
        self.0.iter_mut().for_each(|stage| stage.head(&mut head));
        self.0.retain(|stage| stage.wants_body());
        let body = if self.is_empty() || body.is_end_stream() {
            Staged::Untouched(body)
        } else if self.0.iter().all(|stage| stage.only_watches()) {
            match Coding::of(&head) {
                Ok(None) => Staged::plain(body, self),
                Ok(Some(coding)) => Staged::Coded(watched::run(coding, body, self)),
                Err(_) => Staged::Untouched(body),
            }
        } else if let Some(coding) = Coding::of(&head)? {
            Staged::Coded(Box::pin(coded::run(coding, &mut head, body, self)).await?)
        } else {
            if !self.keeps_length() {
                forget_the_bytes(&mut head);
            }
            Staged::plain(body, self)
        };
        Ok(Response::from_parts(head, body))
    }

    fn push(&mut self, piece: Bytes) -> io::Result<Bytes> {
        self.0.iter_mut().try_fold(piece, |piece, stage| stage.push(piece))
    }

    /// Takes the last piece, which may be empty.
    fn finish(&mut self, last: Bytes) -> io::Result<Bytes> {
        self.0.iter_mut().try_fold(last, |last, stage| {
            let (start, end) = (stage.push(last)?, stage.finish()?);
            Ok(if end.is_empty() { start } else { [start, end].concat().into() })
        })
    }

    fn trailers(&mut self, trailers: &mut HeaderMap) {
        self.0.iter_mut().for_each(|stage| stage.trailers(trailers));
    }

    fn keeps_length(&self) -> bool {
        self.0.iter().all(|stage| stage.keeps_length())
    }

    fn has_changed(&self) -> bool {
        self.0.iter().any(|stage| stage.has_changed())
    }

    fn for_coded_bytes(&self) -> Self {
        self.0.iter().filter_map(|stage| stage.for_coded_bytes()).collect()
    }
}

fn is_of_the_bytes(name: &HeaderName) -> bool {
    OF_THE_BYTES.iter().any(|start| name.as_str().starts_with(start))
}

/// Takes from a head what will not be true of other bytes.
fn forget_the_bytes(head: &mut Parts) {
    let stale: Vec<_> = head.headers.keys().filter(|name| is_of_the_bytes(name)).cloned().collect();
    for name in stale.into_iter().chain([http::header::CONTENT_LENGTH]) {
        head.headers.remove(name);
    }
    if head.status == StatusCode::PARTIAL_CONTENT {
        head.status = StatusCode::OK;
    }
}

#[cfg(test)]
mod tests;
