//! Carries a channel between two machines. A descriptor cannot cross, so the far side makes a twin
//! of it, and a stream joins the two. standin and the sidecar both run this code.

use std::{
    fs::File,
    io::{self, Read},
    net::{Ipv4Addr, TcpListener, TcpStream},
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::Path,
    sync::Arc,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use rustix::event::PollFlags;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    task::spawn_blocking,
};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    task::TaskTracker,
};

use super::streams::{Stream, Streams};
use crate::{
    disk,
    sandbox::{
        channel::{Channel, MAX_MESSAGE, Report, pump},
        ports::PAUSE,
        terminal::{is_transient, wait_for, write_patiently},
    },
};

const CHUNK: usize = 64 << 10;
/// In the bridge's folder: the twin of the proxy's listener. Unlike a port, no other user can reach it.
const PROXY_SOCKET: &str = "proxy";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Kind {
    /// A file or pipe that the receiver reads.
    Input,
    Output,
    /// The descriptor before it, again.
    Same,
    /// A terminal's outer end.
    Terminal,
    Listener,
    Connection,
    /// Another channel, whose messages carry connections.
    Line,
}

/// One line of a channel's stream.
#[derive(Serialize, Deserialize)]
struct Note {
    message: Value,
    /// Each descriptor's kind, and the number of its stream.
    carried: Vec<(Kind, u64)>,
}

#[derive(Clone)]
pub struct Bridge {
    pub streams: Streams,
    folder: Arc<Path>,
    /// What is still bringing the command's output.
    output: TaskTracker,
}

impl Bridge {
    pub fn new(streams: Streams, folder: &Path) -> Self {
        Self { streams, folder: folder.into(), output: TaskTracker::new() }
    }

    /// Passes messages both ways until both have closed. This side's carry descriptors of `kinds`.
    pub fn relay(
        self,
        channel: Channel,
        stream: Stream,
        kinds: Vec<Kind>,
    ) -> BoxFuture<'static, io::Result<()>> {
        async move {
            let (to_channel, mut from_channel) =
                pump::<Value, Vec<OwnedFd>, Value>(channel.into())?;
            let (from_stream, mut to_stream) = tokio::io::split(stream);
            let outward = async {
                while let Some((message, descriptors)) = from_channel.recv().await {
                    let export = |(kind, real): (&Kind, _)| Ok((*kind, self.export(*kind, real)?));
                    let carried = kinds.iter().zip(descriptors).map(export);
                    let carried = carried.collect::<io::Result<_>>()?;
                    let mut line = serde_json::to_vec(&Note { message, carried })?;
                    line.push(b'\n');
                    to_stream.write_all(&line).await?;
                }
                to_stream.shutdown().await
            };
            let inward = async {
                let to_channel = to_channel;
                let codec = LinesCodec::new_with_max_length(2 * MAX_MESSAGE as usize);
                let mut lines = FramedRead::new(from_stream, codec);
                while let Some(line) = lines.next().await {
                    let Note { message, carried } =
                        serde_json::from_str(&line.map_err(io::Error::other)?)?;
                    // The report must not overtake the command's last words.
                    if matches!(Report::deserialize(&message), Ok(Report::Ended(_))) {
                        self.output.close();
                        self.output.wait().await;
                    }
                    // A channel that has closed ends `outward` in its turn.
                    let _ = to_channel.send((message, self.import_all(carried)?));
                }
                io::Result::Ok(())
            };
            tokio::try_join!(outward, inward).map(drop)
        }
        .boxed()
    }

    /// Joins a real descriptor to a new stream, and gives that stream's number.
    fn export(&self, kind: Kind, real: OwnedFd) -> io::Result<u64> {
        let number = self.streams.new_number();
        match kind {
            Kind::Input => self.join_file(number, Some(real), None),
            Kind::Output => self.join_file(number, None, Some(real)),
            Kind::Same => {}
            Kind::Terminal => self.join_file(number, Some(real.try_clone()?), Some(real)),
            Kind::Listener => {
                let listener = TcpListener::from(real);
                listener.set_nonblocking(true)?;
                let listener = tokio::net::TcpListener::from_std(listener)?;
                tokio::spawn(self.clone().announce_clients(listener, number));
            }
            Kind::Connection => self.join_socket(number, adopt(real.into())?),
            Kind::Line => self.join_line(number, real.into()),
        }
        Ok(number)
    }

    fn import_all(&self, carried: Vec<(Kind, u64)>) -> io::Result<Vec<OwnedFd>> {
        let mut twins = Vec::new();
        for (kind, number) in carried {
            twins.push(self.import(kind, number, twins.last())?);
        }
        Ok(twins)
    }

    /// Makes the twin of the descriptor that the other side has joined to this stream.
    fn import(&self, kind: Kind, number: u64, previous: Option<&OwnedFd>) -> io::Result<OwnedFd> {
        Ok(match kind {
            Kind::Input | Kind::Output => {
                let (reader, writer) = io::pipe()?;
                let (reader, writer) = (OwnedFd::from(reader), OwnedFd::from(writer));
                // The command may be another user, and open it again as /dev/stdout.
                rustix::fs::fchmod(&reader, rustix::fs::Mode::from_raw_mode(0o666))?;
                if matches!(kind, Kind::Input) {
                    self.join_file(number, None, Some(writer));
                    reader
                } else {
                    self.join_file(number, Some(reader), None);
                    writer
                }
            }
            Kind::Same => previous.ok_or(io::ErrorKind::InvalidData)?.try_clone()?,
            Kind::Terminal => {
                let (ours, twin) = UnixStream::pair()?;
                self.join_file(number, Some(ours.try_clone()?.into()), Some(ours.into()));
                twin.into()
            }
            Kind::Listener => {
                let bind = std::os::unix::net::UnixListener::bind;
                let twin = disk::with_short_path(&self.folder, PROXY_SOCKET, bind)?;
                tokio::spawn(self.clone().bring_clients(number));
                twin.into()
            }
            Kind::Connection => {
                let (ours, twin) = connected_pair()?;
                self.join_socket(number, adopt(ours)?);
                twin.into()
            }
            Kind::Line => {
                let (ours, twin) = UnixStream::pair()?;
                self.join_line(number, ours);
                twin.into()
            }
        })
    }

    /// Tells the other side the number of each client's stream.
    async fn announce_clients(
        self,
        listener: tokio::net::TcpListener,
        number: u64,
    ) -> io::Result<()> {
        let mut announcements = self.streams.meet(number).await?;
        loop {
            let Ok((client, _)) = listener.accept().await else {
                tokio::time::sleep(PAUSE).await;
                continue;
            };
            let (_, number) = (client.set_nodelay(true), self.streams.new_number());
            self.join_socket(number, client);
            announcements.write_u64(number).await?;
        }
    }

    async fn bring_clients(self, number: u64) -> io::Result<()> {
        let mut announcements = self.streams.meet(number).await?;
        loop {
            let number = announcements.read_u64().await?;
            // Connecting can wait for this very thread to accept.
            let (folder, connect) = (self.folder.clone(), UnixStream::connect);
            let proxy =
                spawn_blocking(move || disk::with_short_path(&folder, PROXY_SOCKET, connect));
            let proxy = proxy.await?.and_then(|proxy| {
                proxy.set_nonblocking(true)?;
                tokio::net::UnixStream::from_std(proxy)
            });
            match proxy {
                Ok(proxy) => self.join_socket(number, proxy),
                // With nothing behind it, the client's stream closes.
                Err(_) => self.join_file(number, None, None),
            }
        }
    }

    fn join_line(&self, number: u64, socket: UnixStream) {
        let bridge = self.clone();
        tokio::spawn(async move {
            let stream = bridge.streams.meet(number).await?;
            bridge.relay(Channel::new(socket), stream, vec![Kind::Connection]).await
        });
    }

    fn join_socket(
        &self,
        number: u64,
        mut socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) {
        let streams = self.streams.clone();
        tokio::spawn(async move {
            let mut stream = streams.meet(number).await?;
            tokio::io::copy_bidirectional_with_sizes(&mut socket, &mut stream, CHUNK, CHUNK).await
        });
    }

    /// Copies `source` to the stream, and the stream to `sink`. Either may be the caller's own, and
    /// so cannot be made non-blocking.
    fn join_file(&self, number: u64, source: Option<OwnedFd>, sink: Option<OwnedFd>) {
        let streams = self.streams.clone();
        let pending = sink.is_some().then(|| self.output.token());
        tokio::spawn(async move {
            let (from_stream, to_stream) = tokio::io::split(streams.meet(number).await?);
            let inward = async {
                let _pending = pending;
                write_to(sink, from_stream).await
            };
            tokio::try_join!(read_from(source, to_stream), inward)
        });
    }
}

async fn read_from(source: Option<OwnedFd>, mut stream: impl AsyncWrite + Unpin) -> io::Result<()> {
    let source = source.map(|source| Arc::new(File::from(source)));
    while let Some(file) = source.clone() {
        // A terminal ends with an error.
        let chunk = spawn_blocking(move || read_patiently(&file)).await?.unwrap_or_default();
        if chunk.is_empty() {
            break;
        }
        stream.write_all(&chunk).await?;
    }
    stream.shutdown().await
}

fn read_patiently(mut file: &File) -> io::Result<Vec<u8>> {
    let mut chunk = vec![0; CHUNK];
    loop {
        match file.read(&mut chunk) {
            Err(error) if is_transient(&error) => wait_for(file, PollFlags::IN)?,
            read => return Ok(chunk[..read?].to_vec()),
        }
    }
}

async fn write_to(sink: Option<OwnedFd>, mut stream: impl AsyncRead + Unpin) -> io::Result<()> {
    let sink = sink.map(|sink| Arc::new(File::from(sink)));
    loop {
        let mut chunk = Vec::with_capacity(CHUNK);
        if stream.read_buf(&mut chunk).await? == 0 {
            return Ok(());
        }
        let file = sink.clone().ok_or(io::ErrorKind::BrokenPipe)?;
        spawn_blocking(move || write_patiently(&file, &chunk)).await??;
    }
}

fn adopt(socket: TcpStream) -> io::Result<tokio::net::TcpStream> {
    socket.set_nonblocking(true)?;
    socket.set_nodelay(true)?;
    tokio::net::TcpStream::from_std(socket)
}

/// TCP has no `socketpair`. Anyone else who dials the port in this moment is turned away.
fn connected_pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let ours = TcpStream::connect(listener.local_addr()?)?;
    loop {
        let (twin, peer) = listener.accept()?;
        if peer == ours.local_addr()? {
            return Ok((ours, twin));
        }
    }
}
