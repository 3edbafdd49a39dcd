use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::{
    codec::{Decoder, Encoder, PIECE},
    *,
};

const CODINGS: [(&str, Coding); 4] = [
    ("gzip", Coding::Gzip),
    ("deflate", Coding::Deflate),
    ("br", Coding::Brotli),
    ("zstd", Coding::Zstd),
];

/// Counts what it sees, and turns `!` into `*`. A last `?` waits for the next piece.
#[derive(Default)]
struct Censor {
    seen: Arc<AtomicUsize>,
    held: Bytes,
    has_changed: bool,
}

impl Stage for Censor {
    fn push(&mut self, piece: Bytes) -> io::Result<Bytes> {
        self.seen.fetch_add(piece.len(), SeqCst);
        let mut text = [&self.held[..], &piece].concat();
        for at in memchr::memchr_iter(b'!', &piece) {
            (text[self.held.len() + at], self.has_changed) = (b'*', true);
        }
        self.held = text.split_off(text.len() - usize::from(text.ends_with(b"?"))).into();
        Ok(text.into())
    }

    fn finish(&mut self) -> io::Result<Bytes> {
        Ok(std::mem::take(&mut self.held))
    }

    fn keeps_length(&self) -> bool {
        true
    }

    fn has_changed(&self) -> bool {
        self.has_changed
    }
}

/// Each part is flushed, so the second list says where the coded bytes of each end.
fn encode(coding: Coding, parts: &[&str]) -> (Vec<u8>, Vec<usize>) {
    let (mut encoder, mut coded, mut ends) = (Encoder::new(coding), Vec::new(), Vec::new());
    for part in parts {
        coded.extend(encoder.encode(part.as_bytes()).unwrap());
        coded.extend(encoder.flush().unwrap());
        ends.push(coded.len());
    }
    coded.extend(encoder.finish().unwrap());
    (coded, ends)
}

fn decode(coding: Coding, coded: Vec<u8>) -> String {
    let mut decoder = Decoder::new(coding);
    decoder.feed(coded.into());
    let pieces: Vec<_> = std::iter::from_fn(|| decoder.next().unwrap()).collect();
    String::from_utf8(pieces.concat()).unwrap()
}

/// What the client gets of a body that comes `size` bytes at a time, and whether it ended well.
async fn relayed(
    stages: Pipeline,
    headers: &[(&str, &str)],
    coded: &[u8],
    (size, gap): (usize, Duration),
) -> (Vec<u8>, bool) {
    let pieces: Vec<_> = coded.chunks(size).map(Bytes::copy_from_slice).collect();
    let frames = stream::iter(pieces).then(move |piece| async move {
        tokio::time::sleep(gap).await;
        Ok(Frame::data(piece))
    });
    let reply = Response::builder().header("content-length", coded.len());
    let reply = headers.iter().fold(reply, |reply, (name, value)| reply.header(*name, *value));
    let reply = reply.body(StreamBody::new(frames.boxed())).unwrap();
    let (mut body, mut got) = (stages.run(reply).await.unwrap().into_body(), Vec::new());
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else { return (got, false) };
        got.extend(frame.into_data().unwrap());
    }
    (got, true)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_stage_sees_each_byte_once_and_nothing_that_it_changes_passes_as_sent(
        (name, coding) in select(&CODINGS[..]),
        parts in prop::collection::vec("[ab?]{1,40}(![ab]{20})?", 1..4),
        size in 1..60usize,
        gap in select(&[0, 100, 1000][..]),
        is_stored: bool,
    ) {
        let (coded, ends) = encode(coding, &parts.iter().map(String::as_str).collect::<Vec<_>>());
        let (text, censor) = (parts.concat(), Censor::default());
        let (seen, stages) = (censor.seen.clone(), Pipeline::default().then(Some(censor)));
        let headers = [("content-encoding", name), ("etag", if is_stored { "1" } else { "W/1" })];
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let (got, is_whole) = (runtime.enable_time().start_paused(true).build().unwrap())
            .block_on(relayed(stages, &headers, &coded, (size, Duration::from_millis(gap))));

        let changed = parts.iter().position(|part| part.contains('!'));
        if is_whole {
            prop_assert_eq!(seen.load(SeqCst), text.len());
            prop_assert!(got == coded || changed.is_some() || (gap > 0 && !is_stored));
            prop_assert_eq!(decode(coding, got), text.replace('!', "*"));
        } else {
            prop_assert!(is_stored && gap > 0 && coded.starts_with(&got));
            // No byte of the block with the change may pass, if a block is only decoded whole.
            let earlier = changed.unwrap().checked_sub(1).map_or(0, |part| ends[part]);
            prop_assert!(name != "zstd" || got.len() <= earlier);
            prop_assert!(!decode(coding, got).contains('!'));
        }
    }
}

#[tokio::test]
async fn with_no_stage_even_an_unknown_coding_is_untouched() {
    let headers = [("content-encoding", "compress")];
    let got = relayed(Pipeline::default(), &headers, b"?", (1, Duration::ZERO)).await;
    assert_eq!(got, (b"?".to_vec(), true));
}

#[tokio::test]
async fn other_tasks_get_a_turn_after_every_few_pieces() {
    let text = format!("{}!", "a".repeat(64 * PIECE));
    for (name, coding) in CODINGS {
        let censor = Censor::default();
        let (seen, stages) = (censor.seen.clone(), Pipeline::default().then(Some(censor)));
        let (coded, _) = encode(coding, &[&text]);
        let relay = tokio::spawn(async move {
            relayed(stages, &[("content-encoding", name)], &coded, (1 << 20, Duration::ZERO)).await
        });
        let mut before = 0;
        while !relay.is_finished() {
            tokio::task::yield_now().await;
            let now = seen.load(SeqCst);
            assert!(now - std::mem::replace(&mut before, now) <= 4 * PIECE, "{name}");
        }
        assert!(decode(coding, relay.await.unwrap().0) == text.replace('!', "*"), "{name}");
    }
}
