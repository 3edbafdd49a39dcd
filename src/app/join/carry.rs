//! Carries each connection of the sandbox to the gateway, on a connection of its own.

use std::{
    convert::Infallible,
    future::poll_fn,
    io,
    pin::Pin,
    sync::Arc,
    task::{Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::TcpListener,
    sync::{oneshot, watch},
    time::{sleep, timeout},
};
use tokio_util::{either::Either, task::TaskTracker};

use super::gateway::{Gateway, Line};
use crate::{
    http::{
        carriage::{Frame, MAX_DATA, Token},
        opening,
        wire::Wire,
    },
    proxy::ACCEPT_BACKOFF,
};

/// How long a client that is still sending gets to read a reply, which a reset would erase.
const LINGER: Duration = Duration::from_secs(2);

pub async fn all(listener: TcpListener, gateway: Arc<Gateway>, connections: TaskTracker) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => {
                let _ = client.set_nodelay(true);
                connections.spawn(one(Wire::new(Either::Left(client)), gateway.clone()));
            }
            Err(_) => sleep(ACCEPT_BACKOFF).await,
        }
    }
}

async fn one(mut client: Wire, gateway: Arc<Gateway>) {
    // What is not a head of the usual size is the gateway's to refuse.
    let opening = client.peek(opening::read).await.ok().and_then(Result::ok);
    if client.unread().is_empty() {
        return;
    }
    let connect = opening
        .filter(|opening| opening.request.starts_with(b"CONNECT ") && opening.length <= MAX_DATA)
        .map(|opening| client.unread()[..opening.length].to_vec());
    client.consume(connect.as_ref().map_or(0, Vec::len));
    match gateway.line(connect.as_deref()).await {
        Ok(line) => {
            // Only a reset tells a client that a body with no length is incomplete.
            if relay(&mut client, line).await.is_err() {
                let _ = client.tcp().map(|tcp| tcp.set_zero_linger());
            }
        }
        Err(trouble) => {
            let refuse = async {
                client.write_all(trouble.reply().as_bytes()).await?;
                client.shutdown().await?;
                tokio::io::copy(&mut client, &mut tokio::io::sink()).await
            };
            let _ = timeout(LINGER, refuse).await;
        }
    }
}

/// Each direction's end is passed on by itself.
async fn relay(client: &mut Wire, Line { wire, token }: Line) -> io::Result<()> {
    let (from_client, to_client) = tokio::io::split(client);
    let (from_gateway, to_gateway) = tokio::io::split(wire);
    let (sent_all, has_sent_all) = oneshot::channel();
    let received = async {
        down(from_gateway, to_client).await?;
        let _ = has_sent_all.await;
        Ok(())
    };
    let sent = async {
        // A gateway that stops reading may still have answered, and that must arrive.
        let _ = up(from_client, to_gateway, token, sent_all).await;
        std::future::pending().await
    };
    tokio::select! {
        outcome = received => outcome,
        never = sent => never,
    }
}

async fn down(
    mut gateway: impl AsyncRead + Unpin,
    mut client: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    while let Some(piece) = piece(&mut gateway).await? {
        client.write_all(&piece).await?;
    }
    client.shutdown().await
}

/// Sends the client's bytes, and each new token for as long as the connection lasts.
async fn up(
    mut client: impl AsyncRead + Unpin,
    mut gateway: impl AsyncWrite + Unpin,
    mut token: watch::Receiver<Token>,
    sent_all: oneshot::Sender<()>,
) -> io::Result<Infallible> {
    let mut sent_all = Some(sent_all);
    loop {
        let (frame, is_last) = tokio::select! {
            piece = piece(&mut client), if sent_all.is_some() => match piece {
                Ok(Some(piece)) => (Frame::Data(&piece).encode(), false),
                Ok(None) => (Frame::End.encode(), true),
                Err(error) => return gateway.shutdown().await.and(Err(error)),
            },
            changed = token.changed() => {
                changed.map_err(io::Error::other)?;
                (Frame::Token(&token.borrow_and_update()).encode(), false)
            }
        };
        gateway.write_all(&frame).await?;
        gateway.flush().await?;
        if is_last {
            sent_all.take();
        }
    }
}

/// The next bytes, if there are more. A silent connection holds no buffer.
async fn piece(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<Vec<u8>>> {
    poll_fn(|cx| {
        let mut room = [std::mem::MaybeUninit::uninit(); MAX_DATA];
        let mut read = ReadBuf::uninit(&mut room);
        ready!(Pin::new(&mut *from).poll_read(cx, &mut read))?;
        Poll::Ready(Ok(Some(read.filled().to_vec()).filter(|piece| !piece.is_empty())))
    })
    .await
}
