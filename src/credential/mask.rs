//! Overwrites secrets that an origin echoes, with as many `*`, in a reply's head, body and trailers.

pub mod lfs;
mod sought;
mod stream;

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use smallvec::SmallVec;

use self::sought::Needles;
pub use self::{
    sought::{OnMasked, Sought},
    stream::Masker,
};

/// The secrets to look for in one reply.
#[derive(Clone)]
pub struct Mask {
    services: SmallVec<[Arc<Needles>; 1]>,
}

impl Mask {
    pub fn new<'a>(services: impl Iterator<Item = &'a Sought>) -> Option<Self> {
        let mut all = SmallVec::<[Arc<Needles>; 1]>::new();
        for needles in services.map(Sought::needles) {
            if !all.iter().any(|known| Arc::ptr_eq(known, &needles)) {
                all.push(needles);
            }
        }
        (!all.is_empty()).then_some(Self { services: all })
    }

    pub fn finds_secret(&self, text: &str) -> bool {
        let mut is_found = false;
        for needles in &self.services {
            needles.each_match(text.as_bytes(), |_| is_found = true);
        }
        is_found
    }

    /// For a reply that standin has written itself.
    pub(super) fn whole_reply(&self, reply: &mut Response<Bytes>) {
        self.headers(reply.headers_mut());
        if let Some(masked) = self.overwritten(reply.body()) {
            *reply.body_mut() = masked.into();
        }
    }

    fn headers(&self, headers: &mut HeaderMap) {
        let holds_secret = |name: &&HeaderName| {
            self.services.iter().any(|needles| needles.are_in_name(name.as_ref()))
        };
        for name in headers.keys().filter(holds_secret).cloned().collect::<Vec<_>>() {
            headers.remove(name);
        }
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
            needles.report(matches);
        }
    }
}

#[cfg(test)]
mod tests;
