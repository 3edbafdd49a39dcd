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

use super::Coding;

pub const PIECE: usize = 32 << 10;

pub struct Decoder {
    codec: Box<dyn DecodeV2 + Send>,
    /// It gives nothing of a block until it has all of it.
    works_in_blocks: bool,
    input: Bytes,
    output: Box<[u8]>,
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
            output: vec![0; PIECE].into(),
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
        let mut output = WriteBuffer::new_initialized(&mut self.output);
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

pub struct Encoder {
    codec: Box<dyn EncodeV2 + Send>,
    output: Box<[u8]>,
    is_flushed: bool,
}

impl Encoder {
    pub fn new(coding: Coding) -> Self {
        let codec: Box<dyn EncodeV2 + Send> = match coding {
            Coding::Gzip => Box::new(codecs::GzipEncoder::new(Level::Fastest.into())),
            Coding::Deflate => Box::new(codecs::ZlibEncoder::new(Level::Fastest.into())),
            Coding::Brotli => {
                let quick = EncoderParams::default().quality(Level::Precise(2)).window_size(18);
                Box::new(codecs::BrotliEncoder::new(quick))
            }
            Coding::Zstd => Box::new(codecs::ZstdEncoder::new(1)),
        };
        Self { codec, output: vec![0; PIECE].into(), is_flushed: true }
    }

    pub fn encode(&mut self, plain: &[u8]) -> io::Result<Bytes> {
        if plain.is_empty() {
            return Ok(Bytes::new());
        }
        self.is_flushed = false;
        let mut input = PartialBuffer::new(plain);
        self.until_done(|codec, output| {
            codec.encode(&mut input, output).map(|()| input.unwritten().is_empty())
        })
    }

    /// Gives what the client needs to decode everything so far.
    pub fn flush(&mut self) -> io::Result<Bytes> {
        if std::mem::replace(&mut self.is_flushed, true) {
            return Ok(Bytes::new());
        }
        self.until_done(|codec, output| codec.flush(output))
    }

    pub fn finish(&mut self) -> io::Result<Bytes> {
        self.until_done(|codec, output| codec.finish(output))
    }

    fn until_done(
        &mut self,
        mut work: impl FnMut(&mut dyn EncodeV2, &mut WriteBuffer<'_>) -> io::Result<bool>,
    ) -> io::Result<Bytes> {
        let mut coded = Vec::new();
        loop {
            let mut output = WriteBuffer::new_initialized(&mut self.output);
            let is_done = work(&mut *self.codec, &mut output)?;
            coded.extend_from_slice(output.written());
            if is_done {
                return Ok(coded.into());
            }
        }
    }
}
