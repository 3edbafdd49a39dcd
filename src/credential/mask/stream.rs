//! Masks bytes that arrive in pieces. The result does not depend on where they were cut, and
//! nothing is held back but a tail that could begin a secret.

use bytes::Bytes;

use super::Mask;

pub struct Masker {
    pub(super) mask: Mask,
    /// As it arrived, since one secret may begin inside another.
    held: Vec<u8>,
    /// The same bytes, with the secrets found so far overwritten.
    held_masked: Vec<u8>,
    pub(super) has_masked: bool,
}

impl Masker {
    pub fn new(mask: Mask) -> Self {
        Self { mask, held: Vec::new(), held_masked: Vec::new(), has_masked: false }
    }

    /// Gives what can be passed on now. A piece with no secret and nothing before it is not copied.
    pub fn push(&mut self, piece: Bytes) -> Bytes {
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

    pub(super) fn held(&self) -> usize {
        self.held.len()
    }
}
