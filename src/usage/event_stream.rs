//! Bedrock's binary stream. A message is its length, the length of its headers, a checksum, the
//! headers, a payload of JSON, and another checksum. The client checks the checksums.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;

use super::skim::Skimmer;

const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;
/// A longer message is passed over.
const MAX_MESSAGE: usize = 1 << 20;

#[derive(Default)]
pub struct EventStream {
    /// The start of one that came in pieces.
    message: Vec<u8>,
    to_skip: usize,
    decoded: Vec<u8>,
}

/// How Invoke wraps an event in the model's own format.
#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    bytes: Cow<'a, str>,
}

impl EventStream {
    pub fn push(&mut self, mut piece: &[u8], skimmer: &mut Skimmer) {
        while !piece.is_empty() {
            let skipped = self.to_skip.min(piece.len());
            (self.to_skip, piece) = (self.to_skip - skipped, &piece[skipped..]);

            let missing = self.wanted() - self.message.len();
            let (part, rest) = piece.split_at(missing.min(piece.len()));
            self.message.extend_from_slice(part);
            piece = rest;
            if self.wanted() > MAX_MESSAGE {
                self.to_skip = self.wanted() - self.message.len();
                self.message.clear();
            } else if self.wanted() == self.message.len() {
                self.read(skimmer);
                self.message.clear();
            }
        }
    }

    /// The message's length, or the prelude's until that has come.
    fn wanted(&self) -> usize {
        if self.message.len() < PRELUDE { PRELUDE } else { self.length_at(0).max(PRELUDE) }
    }

    fn length_at(&self, at: usize) -> usize {
        self.message[at..at + 4].iter().fold(0, |length, byte| length << 8 | usize::from(*byte))
    }

    fn read(&mut self, skimmer: &mut Skimmer) {
        let payload = PRELUDE.saturating_add(self.length_at(4))..self.message.len() - CHECKSUM;
        let payload = self.message.get(payload).unwrap_or_default();
        // Looking first spares each of Converse's events the making of an error.
        let may_be_chunk = memchr::memmem::find(payload, b"\"bytes\"").is_some();
        match may_be_chunk.then(|| serde_json::from_slice::<Chunk<'_>>(payload)) {
            Some(Ok(Chunk { bytes })) => {
                self.decoded.clear();
                if BASE64_STANDARD.decode_vec(&*bytes, &mut self.decoded).is_ok() {
                    skimmer.push(&self.decoded);
                }
            }
            _ => skimmer.push(payload),
        }
        skimmer.end_event();
    }
}
