//! Stands between an HTTP/2 client and hyper, so that a target which the `http` crate refuses is
//! served or explained, where h2 would only reset its stream. Other bytes pass as they are.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::hpack::Paths;

/// RFC 9113 3.4, 4.1, 6.2 and 6.10.
const PREFACE: usize = 24;
const FRAME_HEADER: usize = 9;
const MAX_PAYLOAD: usize = 16_384;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;
/// More than h2 takes for one head.
const MAX_FRAMES: usize = 16;

pub struct Frames<Io> {
    io: Io,
    paths: Paths,
    /// Read from the client, and not yet by hyper.
    unread: BytesMut,
    /// How many of the next bytes have been looked at, or need not be.
    cleared: usize,
}

enum Step {
    Incomplete,
    Pass(usize),
    Replace(usize, Vec<u8>),
}

/// h2 will end the connection over this, so nothing more needs looking at.
const GIVE_UP: Step = Step::Pass(usize::MAX);

impl<Io> Frames<Io> {
    pub fn new(io: Io) -> Self {
        Self { io, paths: Paths::default(), unread: BytesMut::new(), cleared: PREFACE }
    }
}

/// What to do with the frame, or all the frames of one head, at the start of `bytes`.
fn step(paths: &mut Paths, bytes: &[u8]) -> Step {
    let (mut fragments, mut end) = (smallvec::SmallVec::<[&[u8]; 1]>::new(), 0);
    loop {
        let Some(&[high, middle, low, kind, flags, ..]) = bytes.get(end..end + FRAME_HEADER) else {
            return Step::Incomplete;
        };
        let (length, is_first) = (u32::from_be_bytes([0, high, middle, low]) as usize, end == 0);
        if is_first && kind != HEADERS {
            return Step::Pass(FRAME_HEADER + length);
        }
        let continues = || kind == CONTINUATION && bytes[5..FRAME_HEADER] == bytes[end + 5..][..4];
        if length > MAX_PAYLOAD || fragments.len() == MAX_FRAMES || !(is_first || continues()) {
            return GIVE_UP;
        }
        end += FRAME_HEADER + length;
        let Some(payload) = bytes.get(end - length..end) else { return Step::Incomplete };
        let Some(fragment) = fragment(payload, if is_first { flags } else { 0 }) else {
            return GIVE_UP;
        };
        fragments.push(fragment);
        if flags & END_HEADERS != 0 {
            break;
        }
    }
    let changed = match fragments[..] {
        [block] => paths.pass(block),
        _ => paths.pass(&fragments.concat()),
    };
    changed.map_or(Step::Pass(end), |block| Step::Replace(end, framed(&block, bytes)))
}

/// The part of a payload that is neither padding nor priority.
fn fragment(payload: &[u8], flags: u8) -> Option<&[u8]> {
    let (padding, rest) =
        if flags & PADDED == 0 { (&0, payload) } else { payload.split_first()? };
    let start = if flags & PRIORITY == 0 { 0 } else { 5 };
    rest.get(start..rest.len().checked_sub(usize::from(*padding))?)
}

/// Frames that carry `block` in place of those that began with `original`.
fn framed(block: &[u8], original: &[u8]) -> Vec<u8> {
    let (mut frames, count) = (Vec::new(), block.len().div_ceil(MAX_PAYLOAD));
    for (nth, payload) in block.chunks(MAX_PAYLOAD).enumerate() {
        let (kind, flags) =
            if nth == 0 { (HEADERS, original[4] & END_STREAM) } else { (CONTINUATION, 0) };
        frames.extend(&(payload.len() as u32).to_be_bytes()[1..]);
        frames.extend([kind, if nth + 1 == count { flags | END_HEADERS } else { flags }]);
        frames.extend(&original[5..FRAME_HEADER]);
        frames.extend(payload);
    }
    frames
}

impl<Io: AsyncRead + Unpin> AsyncRead for Frames<Io> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (Self { io, paths, unread, cleared }, start) = (self.get_mut(), into.filled().len());
        loop {
            if !unread.is_empty() && *cleared == 0 {
                match step(paths, unread) {
                    Step::Incomplete => {}
                    Step::Pass(length) => *cleared = length,
                    Step::Replace(length, frames) => {
                        *cleared = frames.len();
                        *unread = [&frames, &unread[length..]].concat()[..].into();
                    }
                }
            }
            let count = unread.len().min(*cleared).min(into.remaining());
            if count > 0 {
                into.put_slice(&unread[..count]);
                unread.advance(count);
                *cleared -= count;
                if unread.is_empty() {
                    *unread = BytesMut::new();
                }
                return Poll::Ready(Ok(()));
            }
            ready!(Pin::new(&mut *io).poll_read(cx, into))?;
            let mut rest = &into.filled()[start..];
            if rest.is_empty() {
                return Poll::Ready(Ok(()));
            }
            // As a rule whole frames come, and are looked at where they lie.
            let mut taken = 0;
            while unread.is_empty() && !rest.is_empty() {
                if *cleared == 0 {
                    match step(paths, rest) {
                        Step::Incomplete => break,
                        Step::Pass(length) => *cleared = length,
                        Step::Replace(length, frames) => {
                            (*cleared, rest) = (frames.len(), &rest[length..]);
                            unread.extend_from_slice(&frames);
                            break;
                        }
                    }
                }
                let count = rest.len().min(*cleared);
                (*cleared, taken, rest) = (*cleared - count, taken + count, &rest[count..]);
            }
            unread.extend_from_slice(rest);
            into.set_filled(start + taken);
            if taken > 0 {
                return Poll::Ready(Ok(()));
            }
        }
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Frames<Io> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::{collection::vec, prelude::*};
    use tokio::io::AsyncReadExt;

    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, 1], payload].concat()
    }

    /// What hyper reads, when the client's bytes come `step` at a time.
    fn passed(sent: &[u8], step: usize) -> Vec<u8> {
        let sent = [&[0; PREFACE], sent].concat();
        let pieces = futures_util::stream::iter(sent.chunks(step).map(io::Result::Ok));
        let (mut frames, mut read) =
            (Frames::new(tokio_util::io::StreamReader::new(pieces)), vec![]);
        frames.read_to_end(&mut read).now_or_never().unwrap().unwrap();
        read.split_off(PREFACE)
    }

    #[test]
    fn a_head_is_found_through_padding_priority_and_any_cut() {
        let (data, plain) =
            (frame(0, 0, b"\x04\x02/<"), frame(HEADERS, END_HEADERS, b"\x04\x02/a"));
        let raw = [
            frame(HEADERS, PADDED | PRIORITY | END_STREAM, b"\x01\0\0\0\0\x0f\x04\x02\0"),
            frame(CONTINUATION, END_HEADERS, b"/<"),
        ];
        let block = Paths::default().pass(b"\x04\x02/<").unwrap();
        let changed = frame(HEADERS, END_STREAM | END_HEADERS, &block);
        let sent = [&data[..], &raw.concat(), &plain, &raw.concat(), &data].concat();
        for step in 1..sent.len() + PREFACE {
            assert_eq!(
                passed(&sent, step),
                [&data[..], &changed, &plain, &changed, &data].concat()
            );
        }
    }

    proptest! {
        #[test]
        fn any_head_gives_the_same_bytes_however_it_is_cut(
            heads in vec((any::<u8>(), vec(any::<u8>(), 0..40)), 1..4),
            step in 1..30usize,
        ) {
            let sent = heads.iter().flat_map(|(flags, block)| frame(HEADERS, flags | END_HEADERS, block));
            let sent: Vec<_> = sent.collect();
            prop_assert_eq!(passed(&sent, step), passed(&sent, 999));
        }
    }
}
