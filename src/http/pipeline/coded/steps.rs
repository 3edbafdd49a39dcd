//! Decodes a body and passes it through the stages, in steps so short that other requests do not
//! wait: they share this thread, and a few bytes can decode to gigabytes.

use std::io;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use http::HeaderMap;
use hyper::body::Frame;

use super::{Coding, Frames, Pipeline};
use crate::http::{
    memory::Reserved,
    pipeline::codec::{Decoder, PIECE},
};

/// What a step counts for even if it gives nothing, since it may have read a whole piece.
const LEAST_WORK: usize = PIECE / 8;
/// About what a decoder and an encoder take beside the window.
const TABLES: usize = 256 << 10;

pub type Steps = BoxStream<'static, io::Result<Step>>;

pub enum Step {
    /// Bytes that came from the origin.
    Coded(Bytes),
    /// Bytes that came out of the stages, and whether those have changed anything yet.
    Plain {
        piece: Bytes,
        is_changed: bool,
    },
    /// All that the origin has sent is decoded.
    Pause(Mark),
    End,
    Trailers(HeaderMap),
}

/// The first `coded` bytes of a body say nothing beyond the first `decoded` that it decodes to.
#[derive(Clone, Copy)]
pub struct Mark {
    pub coded: u64,
    pub decoded: u64,
}

enum Phase {
    Reading,
    Decoding,
    Ending,
    Ended,
}

struct Stepper {
    frames: Frames,
    decoder: Decoder,
    stages: Pipeline,
    phase: Phase,
    decoded: u64,
    /// What the stages gave, which can be much more than a piece.
    staged: Bytes,
    trailers: Option<HeaderMap>,
    work_since_yield: usize,
    /// How much of what it has decoded the decoder may keep.
    window: u64,
    reserved: Reserved,
}

pub fn of(coding: Coding, frames: Frames, stages: Pipeline) -> Steps {
    let stepper = Box::new(Stepper {
        frames,
        decoder: Decoder::new(coding),
        stages,
        phase: Phase::Reading,
        decoded: 0,
        staged: Bytes::new(),
        trailers: None,
        work_since_yield: 0,
        window: match coding {
            Coding::Gzip | Coding::Deflate => 32 << 10,
            Coding::Brotli => 16 << 20,
            Coding::Zstd => 8 << 20,
        },
        reserved: Reserved::default(),
    });
    let steps = stream::try_unfold(stepper, async |mut stepper| {
        Ok(stepper.next().await?.map(|step| (step, stepper)))
    });
    steps.boxed()
}

impl Stepper {
    async fn next(&mut self) -> io::Result<Option<Step>> {
        if self.work_since_yield >= PIECE {
            self.work_since_yield = 0;
            // Unlike running out of tokio's budget, this has the sockets polled first.
            tokio::task::yield_now().await;
        }
        if self.staged.is_empty() {
            match self.phase {
                Phase::Reading => match self.frames.try_next().await?.map(Frame::into_data) {
                    Some(Ok(coded)) => {
                        self.decoder.feed(coded.clone());
                        self.phase = Phase::Decoding;
                        return Ok(Some(Step::Coded(coded)));
                    }
                    last => {
                        self.decoder.finish()?;
                        self.trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                        self.staged = self.stages.finish(Bytes::new())?;
                        self.phase = Phase::Ending;
                    }
                },
                Phase::Decoding => {
                    let Some(piece) = self.decoder.next()? else {
                        self.phase = Phase::Reading;
                        let mark = Mark { coded: self.decoder.settled(), decoded: self.decoded };
                        return Ok(Some(Step::Pause(mark)));
                    };
                    self.decoded += piece.len() as u64;
                    let held = TABLES + self.decoded.min(self.window) as usize;
                    self.reserved.grow_to(held).map_err(io::Error::other)?;
                    self.staged = self.stages.push(piece)?;
                }
                Phase::Ending => {
                    self.phase = Phase::Ended;
                    return Ok(Some(Step::End));
                }
                Phase::Ended => {
                    self.trailers.iter_mut().for_each(|trailers| self.stages.trailers(trailers));
                    return Ok(self.trailers.take().map(Step::Trailers));
                }
            }
        }
        let piece = self.staged.split_to(self.staged.len().min(PIECE));
        self.work_since_yield += piece.len().max(LEAST_WORK);
        Ok(Some(Step::Plain { piece, is_changed: self.stages.has_changed() }))
    }
}
