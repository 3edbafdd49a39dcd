//! Reads the messages that a server sends on a WebSocket (RFC 6455), compressed (RFC 7692) or not.

use flate2::{Decompress, FlushDecompress, Status};
use smallvec::SmallVec;

use super::skim::Skimmer;

const FINAL: u8 = 0x80;
const COMPRESSED: u8 = 0x40;
const CONTROL: u8 = 0x08;
const OPCODE: u8 = 0x0f;
/// RFC 7692 7.2.2: the sender leaves this off each message.
const DEFLATE_TAIL: [u8; 4] = [0, 0, 0xff, 0xff];
const PIECE: usize = 8 << 10;

#[derive(Default)]
pub struct Frames {
    /// Of the frame that is being read.
    header: SmallVec<[u8; 10]>,
    /// How much of its payload is still to come, once the header is whole.
    left: Option<u64>,
    is_compressed: bool,
    /// One for the connection, since a message may refer to earlier ones.
    inflater: Option<(Decompress, Box<[u8]>)>,
}

impl Frames {
    /// Reads up to the end of a message, and says whether it came to one.
    pub fn read(&mut self, bytes: &mut &[u8], skimmer: &mut Skimmer) -> bool {
        loop {
            let Some(left) = self.left else {
                let Some(byte) = bytes.split_off_first() else { return false };
                self.header.push(*byte);
                self.left = payload_length(&self.header);
                continue;
            };
            let first = self.header[0];
            let (part, rest) = bytes.split_at(left.min(bytes.len() as u64) as usize);
            (self.left, *bytes) = (Some(left - part.len() as u64), rest);
            let is_data = first & CONTROL == 0;
            if is_data {
                // Only a message's first frame has an opcode, and says if it is compressed.
                if first & OPCODE != 0 {
                    self.is_compressed = first & COMPRESSED != 0;
                }
                if self.is_compressed { self.inflate(part, skimmer) } else { skimmer.push(part) }
            }
            if self.left != Some(0) {
                return false;
            }
            self.left = None;
            self.header.clear();
            if is_data && first & FINAL != 0 {
                self.end_message(skimmer);
                return true;
            }
        }
    }

    fn end_message(&mut self, skimmer: &mut Skimmer) {
        // A stream that was ended and begun again has no block for the tail to finish.
        let is_begun = self.inflater.as_ref().is_some_and(|(stream, _)| stream.total_in() > 0);
        if self.is_compressed && is_begun {
            self.inflate(&DEFLATE_TAIL, skimmer);
        }
        skimmer.end_event();
    }

    fn inflate(&mut self, mut coded: &[u8], skimmer: &mut Skimmer) {
        let (stream, plain) =
            self.inflater.get_or_insert_with(|| (Decompress::new(false), vec![0; PIECE].into()));
        loop {
            let before = (stream.total_in(), stream.total_out());
            let status = stream.decompress(coded, plain, FlushDecompress::None);
            let taken = (stream.total_in() - before.0) as usize;
            let given = (stream.total_out() - before.1) as usize;
            skimmer.push(&plain[..given]);
            coded = &coded[taken..];
            match status {
                Ok(Status::StreamEnd) => stream.reset(false),
                Ok(_) if given > 0 || taken > 0 => {}
                _ => return,
            }
        }
    }
}

/// `None` until the header is whole. A server's frames have no mask.
fn payload_length(header: &[u8]) -> Option<u64> {
    let [_, second, extended @ ..] = header else { return None };
    match (second & 0x7f, extended.len()) {
        (126, 2) | (127, 8) => {
            Some(extended.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
        }
        (126 | 127, _) => None,
        (length, _) => Some(length.into()),
    }
}
