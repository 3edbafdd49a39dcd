//! Masks compressed replies, in bounded memory.
//!
//! A small one with no secret in it passes byte for byte, so its checksums hold. Any other is
//! decoded, masked and encoded again in the same coding, as it streams.

use std::{future::ready, io, sync::Arc};

use async_compression::{Level, brotli::EncoderParams, tokio::bufread as codecs};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use http::{HeaderMap, HeaderValue, StatusCode, header, response::Parts};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::{Body, Frame};
use parking_lot::Mutex;
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

use super::{Mask, Masked, Masker};
use crate::header::list;

const MAX_UNCHANGED: u64 = 4 << 20;
static GRPC_ENCODING: header::HeaderName = header::HeaderName::from_static("grpc-encoding");
const PIECE: usize = 32 << 10;
/// Labels that stored objects carry, and that no client decompresses.
const NOT_CODINGS: [&str; 6] = ["", "identity", "none", "binary", "utf-8", "aws-chunked"];
/// Starts of the names of headers that describe the bytes as the origin encoded them.
const OF_THE_BYTES: [&str; 8] = [
    "content-length",
    "content-md5",
    "content-digest",
    "content-range",
    "repr-digest",
    "digest",
    "x-amz-checksum-",
    "x-goog-hash",
];

#[derive(Debug, thiserror::Error)]
pub enum Unscannable {
    #[error("its Content-Encoding is not one of gzip, deflate, br and zstd")]
    Coding,
    #[error("its gRPC messages are compressed: turn compression off in the client")]
    Grpc,
    #[error("its compressed body cannot be read: {0}")]
    Body(#[from] io::Error),
}

#[derive(Debug, Clone, Copy)]
pub enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

/// Has a request offer only the codings whose replies can be scanned.
pub fn ask_for_scannable(headers: &mut HeaderMap) {
    let is_scannable = |offer: &&str| {
        let name = offer.split(';').next().unwrap_or_default().trim();
        Coding::named(name).is_some() || name.eq_ignore_ascii_case("identity")
    };
    let offers = || list(headers, header::ACCEPT_ENCODING);
    if !offers().all(|offer| is_scannable(&offer)) {
        let kept = offers().filter(is_scannable).collect::<Vec<_>>().join(", ");
        let kept = HeaderValue::try_from(kept).ok().filter(|kept| !kept.is_empty());
        headers
            .insert(header::ACCEPT_ENCODING, kept.unwrap_or(HeaderValue::from_static("identity")));
    }
    // gRPC compresses each message apart, unless the client offers nothing.
    if headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
    {
        headers.insert("grpc-accept-encoding", HeaderValue::from_static("identity"));
    }
}

impl Coding {
    fn named(name: &str) -> Option<Self> {
        let known = [
            ("gzip", Self::Gzip),
            ("x-gzip", Self::Gzip),
            ("deflate", Self::Deflate),
            ("br", Self::Brotli),
            ("zstd", Self::Zstd),
        ];
        known
            .into_iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, coding)| coding)
    }

    pub(super) fn of(head: &Parts) -> Result<Option<Self>, Unscannable> {
        let is_coding =
            |name: &&str| !NOT_CODINGS.iter().any(|label| label.eq_ignore_ascii_case(name));
        if list(&head.headers, &GRPC_ENCODING).any(|name| is_coding(&name)) {
            return Err(Unscannable::Grpc);
        }
        let mut names = list(&head.headers, header::CONTENT_ENCODING).filter(is_coding);
        match (names.next(), names.next()) {
            (None, _) => Ok(None),
            // Part of a compressed object cannot be decoded, and ranges are beyond what masking promises.
            _ if head.status == StatusCode::PARTIAL_CONTENT && !is_whole_range(&head.headers) => {
                Ok(None)
            }
            (Some(name), None) => Self::named(name).map(Some).ok_or(Unscannable::Coding),
            _ => Err(Unscannable::Coding),
        }
    }

    pub(super) async fn mask<B>(
        self,
        head: &mut Parts,
        body: B,
        mask: Mask,
    ) -> Result<Masked<B>, Unscannable>
    where
        B: Body<Data = Bytes, Error = io::Error> + Send + Unpin + 'static,
    {
        let headers = &mut head.headers;
        let length = headers
            .get(header::CONTENT_LENGTH)
            .and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        let mut frames = StreamExt::boxed(BodyStream::new(body));
        if length.is_some_and(|length| length <= MAX_UNCHANGED) {
            let whole: Vec<_> = frames.try_collect().await?;
            let pieces: Vec<_> =
                whole.iter().filter_map(|frame| frame.data_ref().cloned()).collect();
            frames = stream::iter(whole.into_iter().map(Ok)).boxed();
            if !self.holds_secret(pieces, &mask).await? {
                // A gzip header can hold text, and so can trailers.
                return Ok(Masked::Coded(
                    Masked::new(StreamBody::new(frames), mask).boxed_unsync(),
                ));
            }
        }
        let stale = |name: &&header::HeaderName| {
            OF_THE_BYTES.iter().any(|start| name.as_str().starts_with(start))
        };
        for name in headers.keys().filter(stale).cloned().collect::<Vec<_>>() {
            headers.remove(name);
        }
        if head.status == StatusCode::PARTIAL_CONTENT {
            head.status = StatusCode::OK;
        }
        let masked =
            Masked::new(StreamBody::new(through(frames, move |data| self.decode(data))), mask);
        let encoded = through(Box::pin(BodyStream::new(masked)), move |data| self.encode(data));
        Ok(Masked::Coded(StreamBody::new(encoded).boxed_unsync()))
    }

    async fn holds_secret(self, pieces: Vec<Bytes>, mask: &Mask) -> io::Result<bool> {
        let mut masker = Masker::new(Mask { is_counted: false, ..mask.clone() });
        let mut decoded = self.decode(stream::iter(pieces).map(Ok).boxed());
        while !masker.has_masked
            && let Some(piece) = decoded.try_next().await?
        {
            masker.push(piece);
        }
        Ok(masker.has_masked)
    }

    fn decode(self, coded: Pieces) -> Pieces {
        macro_rules! to_the_end {
            ($decoder:expr) => {{
                let mut decoder = $decoder;
                decoder.multiple_members(true);
                pieces(decoder)
            }};
        }
        let decode = move |coded| match self {
            Self::Gzip => to_the_end!(codecs::GzipDecoder::new(coded)),
            Self::Deflate => to_the_end!(codecs::ZlibDecoder::new(coded)),
            Self::Brotli => to_the_end!(codecs::BrotliDecoder::new(coded)),
            // With the 8 MiB limit on the window that RFC 9659 sets.
            Self::Zstd => to_the_end!(codecs::ZstdDecoder::new_for_http(coded)),
        };
        // An empty body is no valid stream in any coding, yet origins send one.
        let first = stream::once(coded.try_filter(|piece| ready(!piece.is_empty())).into_future());
        let decoded = first.flat_map(move |(first, rest)| match first {
            Some(first) => decode(StreamReader::new(stream::iter([first]).chain(rest))),
            None => stream::empty().boxed(),
        });
        decoded.boxed()
    }

    /// The encoders flush whenever their input pauses, so events are not delayed.
    fn encode(self, plain: Pieces) -> Pieces {
        let plain = StreamReader::new(plain);
        match self {
            Self::Gzip => pieces(codecs::GzipEncoder::with_quality(plain, Level::Fastest)),
            Self::Deflate => pieces(codecs::ZlibEncoder::with_quality(plain, Level::Fastest)),
            Self::Brotli => {
                let quick = EncoderParams::default().quality(Level::Precise(2)).window_size(18);
                pieces(codecs::BrotliEncoder::with_params(plain, quick))
            }
            Self::Zstd => pieces(codecs::ZstdEncoder::with_quality(plain, Level::Precise(1))),
        }
    }
}

type Pieces = BoxStream<'static, io::Result<Bytes>>;
type Frames = BoxStream<'static, io::Result<Frame<Bytes>>>;

fn pieces(reader: impl AsyncRead + Send + 'static) -> Pieces {
    // A few bytes can decode to gigabytes, which must not keep other connections waiting.
    let fairly = async |piece| {
        tokio::task::coop::consume_budget().await;
        piece
    };
    ReaderStream::with_capacity(reader, PIECE).then(fairly).boxed()
}

/// Passes a body's data through `codec`, and its trailers around it.
fn through(frames: Frames, codec: impl FnOnce(Pieces) -> Pieces) -> Frames {
    let trailers = Arc::new(Mutex::new(None));
    let set_aside = trailers.clone();
    let data = frames.try_filter_map(move |frame| {
        ready(Ok(frame.into_data().map_err(|frame| *set_aside.lock() = Some(frame)).ok()))
    });
    let last = stream::iter(std::iter::from_fn(move || trailers.lock().take().map(Ok)));
    codec(data.boxed()).map_ok(Frame::data).chain(last).boxed()
}

fn is_whole_range(headers: &HeaderMap) -> bool {
    let range = headers.get(header::CONTENT_RANGE).and_then(|value| value.to_str().ok());
    let ends = range.and_then(|range| range.strip_prefix("bytes 0-")?.split_once('/'));
    ends.is_some_and(|(last, total)| {
        last.parse::<u64>().ok().and_then(|last| last.checked_add(1)) == total.parse().ok()
    })
}
