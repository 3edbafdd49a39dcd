//! How `join` carries a connection to the gateway.
//!
//! It asks for [`CARRY`] and gets 101. From then on the gateway's bytes pass as they are, and the
//! client's go in frames: a kind, a length in two bytes, and that many bytes. Frames let a renewed
//! token travel in the connection itself, which is the only way to reach the replica that holds it.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, WriteHalf},
    sync::{mpsc, watch},
};
use zeroize::Zeroizing;

use super::wire::{Layer, Wire};

/// Answered with the tenant's handout, as JSON.
pub const SHARE: &str = "GET /standin/v1/share";
pub const CARRY: &str = "GET /standin/v1/carry";
/// In both the request for [`CARRY`] and its reply.
pub const UPGRADE: &str = "connection: upgrade\r\nupgrade: standin/1\r\n";
/// On the 101: a fingerprint of the CAs to trust, so that `join` soon learns of a change.
pub const TRUST_HEADER: &str = "x-standin-trust";
pub const MAX_TOKEN: usize = 8 << 10;
pub const MAX_DATA: usize = u16::MAX as usize;

const DATA: u8 = 0;
const END: u8 = 1;
const TOKEN: u8 = 2;

pub type Token = Zeroizing<Vec<u8>>;

#[derive(Clone, Copy)]
pub enum Frame<'a> {
    /// At most [`MAX_DATA`] bytes.
    Data(&'a [u8]),
    /// The client will send no more. Tokens can still follow.
    End,
    Token(&'a [u8]),
}

impl Frame<'_> {
    pub fn encode(self) -> Vec<u8> {
        let (kind, content) = match self {
            Self::Data(bytes) => (DATA, bytes),
            Self::End => (END, &[][..]),
            Self::Token(bytes) => (TOKEN, bytes),
        };
        let length = u16::try_from(content.len()).expect("data and tokens have lower limits");
        [&[kind], &length.to_be_bytes()[..], content].concat()
    }
}

/// Gives the connection as the client made it, and the work that feeds that and `tokens`.
pub fn unpack(wire: Wire, tokens: watch::Sender<Token>) -> (Wire, impl Future<Output = ()> + Send) {
    let (frames, writer) = tokio::io::split(wire);
    let (data, pieces) = mpsc::channel(1);
    (Wire::over(Carried { pieces, piece: Bytes::new(), writer }), sort(frames, data, tokens))
}

/// Parts the data from the tokens, until the frames stop. Only an end frame ends the data cleanly.
pub async fn sort(
    mut frames: impl AsyncRead + Unpin,
    data: mpsc::Sender<io::Result<Bytes>>,
    tokens: watch::Sender<Token>,
) {
    let mut data = Some(data);
    let error = loop {
        match (next(&mut frames).await, &data) {
            (Ok((DATA, bytes)), Some(data)) if !bytes.is_empty() => {
                if data.send(Ok(bytes.into())).await.is_err() {
                    return;
                }
            }
            (Ok((END, _)), Some(_)) => data = None,
            (Ok((TOKEN, bytes)), _) if bytes.len() <= MAX_TOKEN => {
                tokens.send_replace(bytes.into());
            }
            (Ok(_), _) => break io::ErrorKind::InvalidData.into(),
            (Err(error), _) => break error,
        }
    };
    if let Some(data) = data {
        let _ = data.send(Err(error)).await;
    }
}

async fn next(frames: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, Vec<u8>)> {
    let kind = frames.read_u8().await?;
    let mut content = vec![0; frames.read_u16().await?.into()];
    frames.read_exact(&mut content).await?;
    Ok((kind, content))
}

struct Carried {
    pieces: mpsc::Receiver<io::Result<Bytes>>,
    piece: Bytes,
    writer: WriteHalf<Wire>,
}

impl Layer for Carried {
    fn has_peer_left(&self) -> bool {
        self.pieces.is_closed()
    }
}

impl AsyncRead for Carried {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.piece.is_empty() {
            self.piece = ready!(self.pieces.poll_recv(cx)).transpose()?.unwrap_or_default();
        }
        let count = self.piece.len().min(into.remaining());
        into.put_slice(&self.piece.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Carried {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.writer).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.writer).poll_write_vectored(cx, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #[test]
        fn data_arrives_whole_among_tokens_and_a_cut_is_never_a_clean_end(
            pieces in vec((any::<bool>(), vec(any::<u8>(), 1..50)), 0..10), cut: Option<prop::sample::Index>,
        ) {
            let frames = pieces.iter().map(|(is_token, bytes)| match is_token {
                true => Frame::Token(bytes),
                false => Frame::Data(bytes),
            });
            let mut sent = Vec::from_iter(frames.chain([Frame::End]).flat_map(Frame::encode));
            sent.truncate(cut.map_or(sent.len(), |cut| cut.index(sent.len())));
            let ((data, mut arrived), (tokens, latest)) = (mpsc::channel(16), watch::channel(Token::default()));
            sort(&sent[..], data, tokens).now_or_never().unwrap();

            let arrived: io::Result<Vec<_>> = std::iter::from_fn(|| arrived.try_recv().ok()).collect();
            prop_assert_eq!(arrived.is_err(), cut.is_some());
            if let Ok(arrived) = arrived {
                let of = |kind| pieces.iter().filter(move |it| it.0 == kind).map(|it| it.1.clone());
                prop_assert_eq!(arrived, Vec::from_iter(of(false)));
                prop_assert_eq!(latest.borrow().to_vec(), of(true).next_back().unwrap_or_default());
            }
        }
    }
}
