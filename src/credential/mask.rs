//! Overwrites secrets that an origin echoes, with as many `*`, in a reply's head, body and trailers.

mod body;
mod coding;
mod sought;
mod stream;

use std::{io, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response};
use hyper::{body::Body, ext::ReasonPhrase};
use smallvec::SmallVec;

pub use self::{
    body::Masked,
    coding::{Unscannable, ask_for_scannable},
    sought::{OnMasked, Sought},
    stream::Masker,
};
use self::{coding::Coding, sought::Needles};

/// The secrets to look for in one reply.
#[derive(Clone)]
pub struct Mask {
    services: SmallVec<[Arc<Needles>; 1]>,
    /// Off for a look ahead at bytes that will be masked again.
    is_counted: bool,
}

impl Mask {
    pub fn new<'a>(services: impl Iterator<Item = &'a Sought>) -> Option<Self> {
        let mut all = SmallVec::<[Arc<Needles>; 1]>::new();
        for needles in services.map(Sought::needles) {
            if !all.iter().any(|known| Arc::ptr_eq(known, &needles)) {
                all.push(needles);
            }
        }
        (!all.is_empty()).then_some(Self { services: all, is_counted: true })
    }

    pub async fn reply<B>(self, reply: Response<B>) -> Result<Response<Masked<B>>, Unscannable>
    where
        B: Body<Data = Bytes, Error = io::Error> + Send + Unpin + 'static,
    {
        let (mut head, body) = reply.into_parts();
        self.headers(&mut head.headers);
        if let Some(phrase) = head.extensions.get::<ReasonPhrase>()
            && self.overwritten(phrase.as_bytes()).is_some()
        {
            head.extensions.remove::<ReasonPhrase>();
        }
        let coding = if body.is_end_stream() { None } else { Coding::of(&head)? };
        let body = match coding {
            Some(coding) => Box::pin(coding.mask(&mut head, body, self)).await?,
            None => Masked::new(body, self),
        };
        Ok(Response::from_parts(head, body))
    }

    fn headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            if let Some(masked) = self.overwritten(value.as_bytes()) {
                *value = HeaderValue::from_bytes(&masked).unwrap_or(HeaderValue::from_static("*"));
            }
        }
    }

    /// `text` masked, if it holds a secret.
    fn overwritten(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut masked = None;
        self.each_match(text, 0, |at| masked.get_or_insert_with(|| text.to_vec())[at].fill(b'*'));
        masked
    }

    /// Calls `found` for each match that ends after `from`, overlapping ones too, and counts them.
    fn each_match(&self, text: &[u8], from: usize, mut found: impl FnMut(std::ops::Range<usize>)) {
        for needles in &self.services {
            let mut matches = Vec::new();
            needles.each_match(text, |at| {
                if at.end > from {
                    matches.push(at.clone());
                    found(at);
                }
            });
            if self.is_counted {
                needles.report(matches);
            }
        }
    }
}

#[cfg(test)]
mod tests;
