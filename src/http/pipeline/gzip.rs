//! The encoders that rest on deflate. That of gzip (RFC 1952) holds no compressor between bursts.
//!
//! A compressor takes some 300 KiB, and a stream of events would keep one for minutes to save a few
//! bytes on each. So a burst starts in stored blocks, and gets a compressor only if it goes on.

use std::io;

use flate2::{Compress, Compression, Crc, FlushCompress};

use super::codec::{Encode, PIECE};

/// Deflate, with no name and no time, from an unknown system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const MAX_STORED: usize = 4 << 10;

#[derive(Default)]
pub struct Gzip {
    has_begun: bool,
    /// Of this burst.
    stored: usize,
    compressor: Option<Compress>,
    sum: Crc,
}

/// RFC 1951 3.2.4.
fn stored_block(is_last: bool, plain: &[u8]) -> Vec<u8> {
    let length = plain.len() as u16;
    [&[is_last.into()][..], &length.to_le_bytes(), &(!length).to_le_bytes(), plain].concat()
}

impl Gzip {
    fn begin(&mut self, coded: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.has_begun, true) {
            coded.extend(HEADER);
        }
    }
}

impl Encode for Gzip {
    fn encode(&mut self, plain: &[u8], coded: &mut Vec<u8>) -> io::Result<()> {
        self.begin(coded);
        self.sum.update(plain);
        if self.compressor.is_none() && self.stored + plain.len() <= MAX_STORED {
            self.stored += plain.len();
            coded.extend(stored_block(false, plain));
            return Ok(());
        }
        let new = || Compress::new(Compression::fast(), false);
        self.compressor.get_or_insert_with(new).encode(plain, coded)
    }

    /// A flush ends on a byte's edge, where blocks of any other origin can follow.
    fn flush(&mut self, coded: &mut Vec<u8>) -> io::Result<()> {
        self.stored = 0;
        self.compressor.take().map_or(Ok(()), |mut compressor| compressor.flush(coded))
    }

    fn finish(&mut self, coded: &mut Vec<u8>) -> io::Result<()> {
        self.begin(coded);
        self.flush(coded)?;
        coded.extend(stored_block(true, &[]));
        coded.extend([self.sum.sum(), self.sum.amount()].map(u32::to_le_bytes).as_flattened());
        Ok(())
    }
}

impl Encode for Compress {
    fn encode(&mut self, plain: &[u8], coded: &mut Vec<u8>) -> io::Result<()> {
        drain(self, plain, coded, FlushCompress::None)
    }

    fn flush(&mut self, coded: &mut Vec<u8>) -> io::Result<()> {
        drain(self, &[], coded, FlushCompress::Sync)
    }

    fn finish(&mut self, coded: &mut Vec<u8>) -> io::Result<()> {
        drain(self, &[], coded, FlushCompress::Finish)
    }
}

/// A call that finds output waiting may only hand that over, and ignore `flush`. So the last call
/// must both begin and end with none.
fn drain(
    compressor: &mut Compress,
    mut plain: &[u8],
    coded: &mut Vec<u8>,
    flush: FlushCompress,
) -> io::Result<()> {
    let mut was_full = false;
    loop {
        coded.reserve(PIECE);
        let before = compressor.total_in();
        compressor.compress_vec(plain, coded, flush)?;
        plain = &plain[(compressor.total_in() - before) as usize..];
        let is_full = coded.len() == coded.capacity();
        if plain.is_empty() && !is_full && !was_full {
            return Ok(());
        }
        was_full = is_full;
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use crate::http::pipeline::{
        Coding,
        codec::{Decoder, Encoder},
    };

    fn noise(length: usize) -> Vec<u8> {
        (0..length)
            .map(|at| (at.wrapping_mul(at).wrapping_mul(2_654_435_761) >> 13) as u8)
            .collect()
    }

    #[test]
    fn a_flush_is_not_lost_behind_a_long_block() {
        for coding in [Coding::Gzip, Coding::Deflate] {
            for plain in (59_000..60_000).step_by(29).map(noise) {
                let (mut encoder, mut decoder) = (Encoder::new(coding), Decoder::new(coding));
                let coded = [encoder.encode(&plain).unwrap(), encoder.flush().unwrap()].concat();
                assert!(coded.ends_with(&[0, 0, 0xff, 0xff]), "{}", plain.len());
                decoder.feed(coded.into());
                let pieces = Vec::from_iter(std::iter::from_fn(|| decoder.next().unwrap()));
                assert!(pieces.concat() == plain);
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]
        #[test]
        fn each_flush_gives_all_so_far_however_bursts_are_mixed(
            pieces in prop::collection::vec((prop_oneof![0..3000usize, 0..70_000usize], any::<bool>()), 0..8),
        ) {
            let (mut encoder, mut plain) = (Encoder::new(Coding::Gzip), Vec::new());
            let mut decoder = flate2::write::GzDecoder::new(Vec::new());
            for (length, is_flushed) in pieces {
                let piece = noise(length);
                decoder.write_all(&encoder.encode(&piece)?)?;
                plain.extend(piece);
                if is_flushed {
                    decoder.write_all(&encoder.flush()?)?;
                    decoder.flush()?;
                    prop_assert!(*decoder.get_ref() == plain);
                }
            }
            decoder.write_all(&encoder.finish()?)?;
            prop_assert!(decoder.finish()? == plain);
        }
    }
}
