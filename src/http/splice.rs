//! Moves a tunnel's bytes from socket to socket inside the kernel (splice(2)).
//!
//! They pass through a pipe, which a tunnel has only while bytes are in it.

use std::{
    cell::Cell,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use rustix::pipe::{self, PipeFlags, SpliceFlags};
use tokio::io::{AsyncWriteExt, Interest};
use tokio_util::either::Either;

use super::wire::{Socket, Wire};

/// What a direction whose reader has stalled can hold.
const PIPE_SIZE: usize = 256 << 10;
/// For a descriptor to come free.
const PAUSE: Duration = Duration::from_millis(50);

thread_local! {
    /// Always empty, so that it carries nothing from one tunnel to the next.
    static SPARE: Cell<Option<Pipe>> = const { Cell::new(None) };
}

struct Pipe {
    outlet: OwnedFd,
    inlet: OwnedFd,
}

/// Passes each direction's end on by itself, and tells how many bytes go each way.
pub async fn join(
    client: &mut Wire,
    upstream: &mut Wire,
    [up, down]: [impl Fn(usize); 2],
) -> io::Result<()> {
    pass_unread(client, upstream, &up).await?;
    pass_unread(upstream, client, &down).await?;
    let (client, upstream) =
        client.socket().zip(upstream.socket()).ok_or(io::ErrorKind::Unsupported)?;
    tokio::try_join!(pass(client, upstream, up), pass(upstream, client, down)).map(drop)
}

async fn pass_unread(from: &mut Wire, to: &mut Wire, count: impl Fn(usize)) -> io::Result<()> {
    to.write_all(from.unread()).await?;
    count(from.unread().len());
    from.consume(from.unread().len());
    Ok(())
}

async fn pass(from: &Socket, to: &Socket, count: impl Fn(usize)) -> io::Result<()> {
    loop {
        let Some((pipe, mut length)) = when_ready(from, Interest::READABLE, fill).await? else {
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        let has_ended = length == 0;
        while length > 0 {
            let drain = |to: BorrowedFd<'_>| splice(pipe.outlet.as_fd(), to, length);
            let moved = when_ready(to, Interest::WRITABLE, drain).await?;
            count(moved);
            length -= moved;
        }
        SPARE.set(Some(pipe));
        if has_ended {
            return Ok(rustix::net::shutdown(descriptor(to), rustix::net::Shutdown::Write)?);
        }
    }
}

/// A pipe with what the socket had, unless no pipe can be made.
fn fill(from: BorrowedFd<'_>) -> io::Result<Option<(Pipe, usize)>> {
    let Some(pipe) = SPARE.take().or_else(Pipe::new) else { return Ok(None) };
    match splice(from, pipe.inlet.as_fd(), PIPE_SIZE) {
        Ok(length) => Ok(Some((pipe, length))),
        Err(error) => {
            SPARE.set(Some(pipe));
            Err(error)
        }
    }
}

impl Pipe {
    fn new() -> Option<Self> {
        let (outlet, inlet) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        // Past the user's share of pipe memory it stays small, and still works.
        let _ = pipe::fcntl_setpipe_size(&inlet, PIPE_SIZE);
        Some(Self { outlet, inlet })
    }
}

fn splice(from: BorrowedFd<'_>, to: BorrowedFd<'_>, length: usize) -> io::Result<usize> {
    Ok(pipe::splice(from, None, to, None, length, SpliceFlags::NONBLOCK)?)
}

fn descriptor(socket: &Socket) -> BorrowedFd<'_> {
    match socket {
        Either::Left(tcp) => tcp.as_fd(),
        Either::Right(unix) => unix.as_fd(),
    }
}

async fn when_ready<T>(
    socket: &Socket,
    interest: Interest,
    call: impl Fn(BorrowedFd<'_>) -> io::Result<T>,
) -> io::Result<T> {
    let call = || call(descriptor(socket));
    match socket {
        Either::Left(tcp) => tcp.async_io(interest, call).await,
        Either::Right(unix) => unix.async_io(interest, call).await,
    }
}
