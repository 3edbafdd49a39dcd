//! Passes a compressed reply through the stages, and decides what the client gets: the bytes as
//! they were sent, so that checksums hold, or the stages' output encoded again.
//!
//! The head must say which, so it waits a moment for the body. A reply that comes whole in that
//! time passes as sent unless a stage changes it. So does a slower one that is a stored file: each
//! part goes on once the stages have passed what it decodes to, and a late change cuts it short.
//! Any other is encoded again as it streams.

mod steps;

use std::{future::ready, io, time::Duration};

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt, TryStreamExt, stream, stream::BoxStream};
use http::{HeaderMap, header, response::Parts};
use http_body_util::{BodyExt, BodyStream, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Body, Frame};
use tokio::time::{Instant, timeout_at};

use self::steps::{Mark, Step, Steps};
use super::{Coding, Pipeline, Staged, codec::Encoder, forget_the_bytes, is_of_the_bytes};

/// What the head waits for at most: time, bytes of the body, and bytes that those decode to.
const MAX_WAIT: Duration = Duration::from_millis(250);
const MAX_AHEAD: usize = 4 << 20;
const MAX_DECODED_AHEAD: u64 = 64 << 20;
/// Compressed bytes that wait for the stages. Only padding that decodes to nothing comes near it.
const MAX_HELD: usize = 2 * MAX_AHEAD;

type Frames = BoxStream<'static, io::Result<Frame<Bytes>>>;

pub async fn run<B>(
    coding: Coding,
    head: &mut Parts,
    body: B,
    stages: Pipeline,
) -> io::Result<UnsyncBoxBody<Bytes, io::Error>>
where
    B: Body<Data = Bytes, Error = io::Error> + Send + Unpin + 'static,
{
    let length = (head.headers.get(header::CONTENT_LENGTH))
        .and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
    let is_stored = is_stored(&head.headers);
    let could_pass_as_sent = stages.keeps_length()
        && length.is_some_and(|length| is_stored || length <= MAX_AHEAD as u64);
    let mut frames = StreamExt::boxed(BodyStream::new(body));
    if !could_pass_as_sent {
        return Ok(encoded_again(coding, head, steps::of(coding, frames, stages)));
    }
    let (start, is_whole);
    (start, is_whole, frames) = read_ahead(frames).await?;
    let frames = after(start.clone(), frames);
    if !(is_whole || is_stored) {
        return Ok(encoded_again(coding, head, steps::of(coding, frames, stages)));
    }

    let for_coded_bytes = stages.for_coded_bytes();
    let (mut steps, mut gate) = (steps::of(coding, frames, stages), Gate::default());
    let mut cleared = Vec::new();
    while let Some(step) = steps.try_next().await? {
        if matches!(step, Step::Plain { is_changed: true, .. }) || gate.passed > MAX_DECODED_AHEAD {
            let earlier = decoded_again(coding, start, gate.passed);
            let all = earlier.chain(stream::iter([Ok(step)])).chain(steps);
            return Ok(encoded_again(coding, head, all.boxed()));
        }
        let has_seen_enough =
            matches!(step, Step::End) || (matches!(step, Step::Pause(_)) && !is_whole);
        cleared.extend(gate.admit(step)?);
        if has_seen_enough {
            break;
        }
    }
    let rest = steps.try_filter_map(move |step| ready(gate.admit(step)));
    let as_sent = StreamBody::new(stream::iter(cleared).map(Ok).chain(rest));
    Ok(Staged::plain(as_sent, for_coded_bytes).boxed_unsync())
}

/// Whether a client may hold the reply's very bytes against a checksum, or resume it by a range.
fn is_stored(headers: &HeaderMap) -> bool {
    headers.keys().any(is_of_the_bytes)
        || headers.contains_key(header::LAST_MODIFIED)
        || headers.get(header::ETAG).is_some_and(|tag| !tag.as_bytes().starts_with(b"W/"))
}

/// The start of a body, whether that is all of its data, and what follows.
async fn read_ahead(mut frames: Frames) -> io::Result<(Bytes, bool, Frames)> {
    let (mut start, deadline) = (BytesMut::new(), Instant::now() + MAX_WAIT);
    while start.len() <= MAX_AHEAD
        && let Ok(frame) = timeout_at(deadline, frames.try_next()).await
    {
        match frame?.map(Frame::into_data) {
            Some(Ok(data)) => start.extend_from_slice(&data),
            last => {
                let trailers = stream::iter(last.and_then(Result::err)).map(Ok);
                return Ok((start.freeze(), true, trailers.boxed()));
            }
        }
    }
    Ok((start.freeze(), false, frames))
}

fn after(start: Bytes, rest: Frames) -> Frames {
    stream::iter([Ok(Frame::data(start))]).chain(rest).boxed()
}

/// The first `length` bytes that `start` decodes to. Keeping them would take too much memory, and
/// the stages have passed them unchanged.
fn decoded_again(
    coding: Coding,
    start: Bytes,
    length: u64,
) -> impl Stream<Item = io::Result<Step>> + Send {
    let steps = steps::of(coding, after(start, stream::empty().boxed()), Pipeline::default());
    stream::try_unfold((steps, length), async |(mut steps, left)| {
        while left > 0
            && let Some(step) = steps.try_next().await?
        {
            if let Step::Plain { mut piece, is_changed } = step {
                piece.truncate(usize::try_from(left).unwrap_or(usize::MAX));
                let left = left - piece.len() as u64;
                return Ok(Some((Step::Plain { piece, is_changed }, (steps, left))));
            }
        }
        Ok(None)
    })
}

fn encoded_again(
    coding: Coding,
    head: &mut Parts,
    steps: Steps,
) -> UnsyncBoxBody<Bytes, io::Error> {
    forget_the_bytes(head);
    let mut encoder = Encoder::new(coding);
    let frames = steps.try_filter_map(move |step| {
        ready(match step {
            Step::Coded(_) => Ok(None),
            Step::Plain { piece, .. } => encoder.encode(&piece).map(data),
            Step::Pause(_) => encoder.flush().map(data),
            Step::End => encoder.finish().map(data),
            Step::Trailers(trailers) => Ok(Some(Frame::trailers(trailers))),
        })
    });
    StreamBody::new(frames).boxed_unsync()
}

fn data(bytes: Bytes) -> Option<Frame<Bytes>> {
    (!bytes.is_empty()).then(|| Frame::data(bytes))
}

/// Holds compressed bytes until the stages have passed, unchanged, all that they decode to.
#[derive(Default)]
struct Gate {
    held: BytesMut,
    released: u64,
    /// How many decoded bytes the stages have passed.
    passed: u64,
    /// The earliest pause that they have yet to reach.
    awaited: Option<Mark>,
}

impl Gate {
    fn admit(&mut self, step: Step) -> io::Result<Option<Frame<Bytes>>> {
        match step {
            Step::Coded(_) if self.held.len() > MAX_HELD => {
                return Err(io::Error::other(
                    "over 8 MiB of its compressed body decode to nothing",
                ));
            }
            Step::Coded(coded) => self.held.extend_from_slice(&coded),
            Step::Plain { is_changed: true, .. } => {
                let why = "it is a compressed file that cannot pass as it is, and part had gone on";
                return Err(io::Error::other(why));
            }
            Step::Plain { piece, .. } => self.passed += piece.len() as u64,
            Step::Pause(latest) => {
                let is_reached = |mark: &Mark| mark.decoded <= self.passed;
                let reached = [Some(latest), self.awaited].into_iter().flatten().find(is_reached);
                self.awaited =
                    [self.awaited, Some(latest)].into_iter().flatten().find(|at| !is_reached(at));
                let count = reached.map_or(0, |mark| mark.coded - self.released);
                self.released += count;
                return Ok(data(self.held.split_to(count as usize).freeze()));
            }
            Step::End => return Ok(data(self.held.split().freeze())),
            Step::Trailers(trailers) => return Ok(Some(Frame::trailers(trailers))),
        }
        Ok(None)
    }
}
