//! Masks bytes that arrive in pieces. The result does not depend on where they were cut, and
//! nothing is held back but a tail that could begin a secret.

use std::io;

use bytes::Bytes;
use http::{HeaderMap, response::Parts};
use hyper::ext::ReasonPhrase;

use super::Mask;
use crate::http::pipeline::Stage;

pub struct Masker {
    mask: Mask,
    /// As it arrived, since one secret may begin inside another.
    held: Vec<u8>,
    /// The same bytes, with the secrets found so far overwritten.
    held_masked: Vec<u8>,
    has_masked: bool,
}

impl Masker {
    pub fn new(mask: Mask) -> Self {
        Self { mask, held: Vec::new(), held_masked: Vec::new(), has_masked: false }
    }

    /// Gives what can be passed on now. A piece with no secret and nothing before it is not copied.
    pub fn push(&mut self, piece: Bytes) -> Bytes {
        if piece.is_empty() {
            return piece;
        }
        let known = self.held.len();
        let text = if known == 0 { piece } else { Bytes::from([&self.held[..], &piece].concat()) };
        let mut masked = (known > 0 && self.held != self.held_masked)
            .then(|| [&self.held_masked, &text[known..]].concat());
        self.mask.each_match(&text, known, |at| {
            masked.get_or_insert_with(|| text.to_vec())[at].fill(b'*')
        });
        self.has_masked |= masked.is_some();

        let ready = self
            .mask
            .services
            .iter()
            .filter_map(|needles| needles.open_tail(&text))
            .min()
            .unwrap_or(text.len());
        self.held.clear();
        self.held.extend_from_slice(&text[ready..]);
        let mut output = masked.map_or(text, Bytes::from);
        self.held_masked.clear();
        self.held_masked.extend_from_slice(&output[ready..]);
        output.truncate(ready);
        output
    }

    /// Gives what was held back, once no more can follow.
    pub fn finish(&mut self) -> Bytes {
        self.held.clear();
        std::mem::take(&mut self.held_masked).into()
    }
}

/// It must be the last stage, since another could decode a secret that it would not recognise.
impl Stage for Masker {
    fn head(&mut self, head: &mut Parts) {
        self.mask.headers(&mut head.headers);
        if let Some(phrase) = head.extensions.get::<ReasonPhrase>()
            && self.mask.overwritten(phrase.as_bytes()).is_some()
        {
            head.extensions.remove::<ReasonPhrase>();
        }
    }

    fn push(&mut self, piece: Bytes) -> io::Result<Bytes> {
        Ok(Masker::push(self, piece))
    }

    fn finish(&mut self) -> io::Result<Bytes> {
        Ok(Masker::finish(self))
    }

    fn trailers(&mut self, trailers: &mut HeaderMap) {
        self.mask.headers(trailers);
    }

    fn keeps_length(&self) -> bool {
        true
    }

    fn has_changed(&self) -> bool {
        self.has_masked
    }

    fn for_coded_bytes(&self) -> Option<Box<dyn Stage>> {
        Some(Box::new(Self::new(self.mask.clone())))
    }
}
