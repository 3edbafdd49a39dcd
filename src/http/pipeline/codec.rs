//! Decoders and encoders that work a bounded piece at a time, in bounded memory.

use std::io;

use async_compression::{
    Level,
    brotli::EncoderParams,
    codecs::{self, DecodeV2, EncodeV2},
    core::util::{PartialBuffer, WriteBuffer},
    zstd::DParameter,
};
use bytes::{Buf, Bytes};
use flate2::{Compress, Compression};

use super::{Coding, gzip::Gzip};

pub const PIECE: usize = 32 << 10;

pub struct Decoder {
    codec: Box<dyn DecodeV2 + Send>,
    /// It gives nothing of a block until it has all of it.
    works_in_blocks: bool,
    input: Bytes,
    /// Streams can follow one another, and an empty body has none.
    is_between_streams: bool,
    consumed: u64,
    consumed_at_pause: u64,
    has_given_since_pause: bool,
    settled: u64,
}

impl Decoder {
    pub fn new(coding: Coding) -> Self {
        let codec: Box<dyn DecodeV2 + Send> = match coding {
            Coding::Gzip => Box::new(codecs::GzipDecoder::new()),
            Coding::Deflate => Box::new(codecs::ZlibDecoder::new()),
            Coding::Brotli => Box::new(codecs::BrotliDecoder::new()),
            // RFC 9659 limits the window to 8 MiB.
            Coding::Zstd => {
                Box::new(codecs::ZstdDecoder::new_with_params(&[DParameter::window_log_max(23)]))
            }
        };
        Self {
            codec,
            works_in_blocks: matches!(coding, Coding::Zstd),
            input: Bytes::new(),
            is_between_streams: true,
            consumed: 0,
            consumed_at_pause: 0,
            has_given_since_pause: false,
            settled: 0,
        }
    }

    /// Call it only once [`next`](Self::next) has given `None`.
    pub fn feed(&mut self, coded: Bytes) {
        self.input = coded;
    }

    /// The next piece, which may be empty, or `None` when it must be fed.
    pub fn next(&mut self) -> io::Result<Option<Bytes>> {
        let is_starved = self.input.is_empty();
        if self.is_between_streams {
            if is_starved {
                self.pause();
                return Ok(None);
            } else if self.consumed > 0 {
                self.codec.reinit()?;
            }
        }
        let mut input = PartialBuffer::new(&self.input[..self.input.len().min(PIECE)]);
        // Not kept, since a stream is silent for most of its life.
        let mut room = Box::new_uninit_slice(PIECE);
        let mut output = WriteBuffer::new_uninitialized(&mut room);
        self.is_between_streams = match self.codec.decode(&mut input, &mut output) {
            // zlib calls it an error to have nothing to do. A real one comes again.
            Err(_) if is_starved => false,
            has_ended => has_ended?,
        };
        let (taken, piece) = (input.written_len(), Bytes::copy_from_slice(output.written()));
        self.input.advance(taken);
        self.consumed += taken as u64;
        self.has_given_since_pause |= !piece.is_empty();
        if taken > 0 || !piece.is_empty() || self.is_between_streams {
            Ok(Some(piece))
        } else if is_starved {
            self.pause();
            Ok(None)
        } else {
            Err(io::ErrorKind::InvalidData.into())
        }
    }

    fn pause(&mut self) {
        if self.is_between_streams || !self.works_in_blocks {
            self.settled = self.consumed;
        } else if self.has_given_since_pause {
            // A block has ended since then, though we are not told where.
            self.settled = self.consumed_at_pause;
        }
        (self.consumed_at_pause, self.has_given_since_pause) = (self.consumed, false);
    }

    /// How many of the coded bytes say no more than has been given. A part of a block says more, to
    /// a reader that tries harder.
    pub fn settled(&self) -> u64 {
        self.settled
    }

    pub fn finish(&self) -> io::Result<()> {
        if self.is_between_streams { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

/// Each call adds to `coded`.
pub trait Encode: Send {
    fn encode(&mut self, plain: &[u8], coded: &mut Vec<u8>) -> io::Result<()>;
    fn flush(&mut self, coded: &mut Vec<u8>) -> io::Result<()>;
    fn finish(&mut self, coded: &mut Vec<u8>) -> io::Result<()>;
}

pub struct Encoder {
    codec: Box<dyn Encode>,
    is_flushed: bool,
}

impl Encoder {
    pub fn new(coding: Coding) -> Self {
        let codec: Box<dyn Encode> = match coding {
            Coding::Gzip => Box::new(Gzip::default()),
            Coding::Deflate => Box::new(Compress::new(Compression::fast(), true)),
            Coding::Brotli => {
                let quick = EncoderParams::default().quality(Level::Precise(2)).window_size(18);
                Box::new(Piecewise(codecs::BrotliEncoder::new(quick)))
            }
            Coding::Zstd => Box::new(Piecewise(codecs::ZstdEncoder::new(1))),
        };
        Self { codec, is_flushed: true }
    }

    pub fn encode(&mut self, plain: &[u8]) -> io::Result<Bytes> {
        if plain.is_empty() {
            return Ok(Bytes::new());
        }
        self.is_flushed = false;
        gather(|coded| self.codec.encode(plain, coded))
    }

    /// Gives what the client needs to decode everything so far.
    pub fn flush(&mut self) -> io::Result<Bytes> {
        if std::mem::replace(&mut self.is_flushed, true) {
            return Ok(Bytes::new());
        }
        gather(|coded| self.codec.flush(coded))
    }

    pub fn finish(&mut self) -> io::Result<Bytes> {
        gather(|coded| self.codec.finish(coded))
    }
}

fn gather(work: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> io::Result<Bytes> {
    let mut coded = Vec::new();
    work(&mut coded)?;
    coded.shrink_to_fit();
    Ok(coded.into())
}

struct Piecewise<C>(C);

impl<C: EncodeV2 + Send> Encode for Piecewise<C> {
    fn encode(&mut self, plain: &[u8], coded: &mut Vec<u8>) -> io::Result<()> {
        let mut input = PartialBuffer::new(plain);
        until_done(coded, |output| {
            self.0.encode(&mut input, output).map(|()| input.unwritten().is_empty())
        })
    }

    fn flush(&mut self, coded: &mut Vec<u8>) -> io::Result<()> {
        until_done(coded, |output| self.0.flush(output))
    }

    fn finish(&mut self, coded: &mut Vec<u8>) -> io::Result<()> {
        until_done(coded, |output| self.0.finish(output))
    }
}

fn until_done(
    coded: &mut Vec<u8>,
    mut work: impl FnMut(&mut WriteBuffer<'_>) -> io::Result<bool>,
) -> io::Result<()> {
    let mut room = Box::new_uninit_slice(PIECE);
    loop {
        let mut output = WriteBuffer::new_uninitialized(&mut room);
        let is_done = work(&mut output)?;
        coded.extend_from_slice(output.written());
        if is_done {
            return Ok(());
        }
    }
}
