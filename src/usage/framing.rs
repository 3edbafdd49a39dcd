//! Finds the JSON in a reply's body: all of it, or that of each event.

use memchr::memchr2;

use super::{event_stream::EventStream, skim::Skimmer};

const DATA: &[u8] = b"data:";

pub enum Framing {
    /// The first byte will tell, since not every provider labels its streams.
    Unknown,
    /// One value, an array of events, or an event on each line.
    Json,
    ServerSent(Lines),
    Bedrock(EventStream),
}

impl Framing {
    pub fn push(&mut self, piece: &[u8], skimmer: &mut Skimmer) {
        match self {
            Self::Json => skimmer.push(piece),
            Self::ServerSent(lines) => lines.push(piece, skimmer),
            Self::Bedrock(stream) => stream.push(piece, skimmer),
            Self::Unknown => {
                let is_padding = |byte: &u8| b" \t\r\n\xef\xbb\xbf".contains(byte);
                let Some(start) = piece.iter().position(|byte| !is_padding(byte)) else { return };
                *self = match piece[start] {
                    b'{' | b'[' => Self::Json,
                    // The top of a message's length.
                    0 => Self::Bedrock(EventStream::default()),
                    _ => Self::ServerSent(Lines::default()),
                };
                self.push(&piece[start..], skimmer);
            }
        }
    }
}

/// Server-sent events.
#[derive(Default)]
pub struct Lines {
    /// How much of `data:` the line starts with.
    matched: usize,
    is_other_field: bool,
    is_after_return: bool,
}

impl Lines {
    fn push(&mut self, mut piece: &[u8], skimmer: &mut Skimmer) {
        while let [byte, rest @ ..] = piece {
            let is_after_return = std::mem::replace(&mut self.is_after_return, *byte == b'\r');
            if matches!(byte, b'\r' | b'\n') {
                let is_blank = self.matched == 0 && !self.is_other_field;
                if is_blank && !(is_after_return && *byte == b'\n') {
                    skimmer.end_event();
                }
                (self.matched, self.is_other_field, piece) = (0, false, rest);
            } else if self.is_other_field || self.matched == DATA.len() {
                let line;
                (line, piece) = piece.split_at(memchr2(b'\r', b'\n', piece).unwrap_or(piece.len()));
                if !self.is_other_field {
                    skimmer.push(line);
                }
            } else {
                self.is_other_field = *byte != DATA[self.matched];
                (self.matched, piece) = (self.matched + 1, rest);
            }
        }
    }
}
