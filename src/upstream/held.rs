//! Bytes that are kept in memory, at a cost near their number however they were cut up.

use bytes::Bytes;
use smallvec::SmallVec;

/// A piece keeps alive the whole buffer that it was read into, so a smaller one is copied.
const MIN_SHARED: usize = 8 << 10;
const MAX_GATHERED: usize = 64 << 10;

#[derive(Default)]
pub struct Held {
    pieces: SmallVec<[Bytes; 1]>,
    /// Small pieces that came after the last of `pieces`.
    gathered: Vec<u8>,
    length: usize,
}

impl Held {
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn push(&mut self, piece: Bytes) {
        self.length += piece.len();
        // Most bodies come in one piece, which is then never copied.
        if self.pieces.is_empty() || piece.len() >= MIN_SHARED {
            self.seal();
            self.pieces.push(piece);
        } else {
            self.gathered.extend_from_slice(&piece);
            if self.gathered.len() >= MAX_GATHERED {
                self.seal();
            }
        }
    }

    pub fn pieces(&mut self) -> &[Bytes] {
        self.seal();
        &self.pieces
    }

    /// All of it as one piece, which it stays.
    pub fn joined(&mut self) -> Bytes {
        if self.pieces().len() > 1 {
            self.pieces = [self.pieces.concat().into()].into();
        }
        self.pieces.first().cloned().unwrap_or_default()
    }

    fn seal(&mut self) {
        if !self.gathered.is_empty() {
            self.pieces.push(std::mem::take(&mut self.gathered).into_boxed_slice().into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiny_pieces_are_gathered_in_order_and_let_go_of_their_buffer() {
        let buffer: Bytes = (0..1_000_000).map(|n| (n % 251) as u8).collect();
        let mut held = Held::default();
        held.push(Bytes::copy_from_slice(&buffer[..1]));
        (1..500_000).for_each(|at| held.push(buffer.slice(at..=at)));
        held.push(Bytes::copy_from_slice(&buffer[500_000..600_000]));
        (600_000..1_000_000).for_each(|at| held.push(buffer.slice(at..=at)));
        assert!(buffer.is_unique() && held.pieces().len() < 20);
        assert_eq!((held.len(), held.joined()), (buffer.len(), buffer));
    }
}
