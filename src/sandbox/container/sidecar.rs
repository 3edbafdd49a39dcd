//! For an engine in a virtual machine, into which neither this binary nor a socket can be mounted.
//!
//! The sidecar is a container of standin's own image. It puts its binary and a socket in a volume,
//! which the command's container mounts read-only, and carries init's channel over its standard
//! input and output. Neither container has a network, and the proxy and its secrets stay on the host.
//!
//! ```text
//! standin ── docker run -i ──► sidecar ── socket in a volume ──► init ──► the command
//! ```
//!
//! However standin ends, the sidecar's input closes, and so does init's channel. Both then exit.

mod bridge;
mod streams;

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, IsTerminal},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    path::Path,
    process::Stdio,
};

use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    process::{Child, Command},
};
use tokio_util::task::AbortOnDropHandle;

use self::{
    bridge::{Bridge, Kind},
    streams::Streams,
};
use super::binary::Binary;
use crate::{
    disk,
    sandbox::{
        channel::{Channel, INIT_COMMAND, listen_in},
        places::INIT_FOLDER,
    },
    terminal::Printable,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The two streams that both sides know of from the start.
const GREETING: u64 = 0;
const INIT: u64 = 1;
const MAX_GREETING: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
struct Greeting {
    version: String,
    /// The words that start init in the command's container.
    init: Vec<OsString>,
}

/// standin's hold on the sidecar, which ends when this is dropped.
pub struct Sidecar {
    bridge: Bridge,
    _connection: AbortOnDropHandle<()>,
}

/// Completes the engine's `run`.
pub(super) fn describe(run: &mut Command, image: &OsStr) {
    // An engine's log would keep all of the sandbox's traffic. Only root can write in a new volume.
    run.args(["--interactive", "--log-driver=none", "--user=0:0", "--read-only"]);
    run.args(["--volume", INIT_FOLDER, "--entrypoint=standin", "--"]).arg(image);
    run.args([INIT_COMMAND, "--sidecar"]).stdin(Stdio::piped()).stdout(Stdio::piped());
}

impl Sidecar {
    /// Waits until the volume is ready. Gives the words that start init, or why not.
    pub(super) async fn greet(
        client: &mut Child,
        scratch: &Path,
    ) -> Result<(Self, Vec<OsString>), String> {
        let (input, output) =
            client.stdin.take().zip(client.stdout.as_ref()).expect("both are piped");
        let greeted = async {
            // The client keeps a copy, since an engine complains if its last words find no reader.
            let output = pipe::Receiver::from_owned_fd(output.as_fd().try_clone_to_owned()?)?;
            let (streams, connection) = Streams::open(tokio::io::join(output, input)).await?;
            let mut text = Vec::new();
            streams.meet(GREETING).await?.take(MAX_GREETING).read_to_end(&mut text).await?;
            let sidecar = Self { bridge: Bridge::new(streams, scratch), _connection: connection };
            io::Result::Ok((sidecar, serde_json::from_slice::<Greeting>(&text)?))
        };
        match greeted.await {
            Ok((sidecar, Greeting { version, init })) if version == VERSION => Ok((sidecar, init)),
            Ok((_, Greeting { version, .. })) => {
                Err(format!("it holds version {}", Printable(&version)))
            }
            Err(_) => Err("it gave no greeting".to_owned()),
        }
    }

    /// Completes when init has connected. The channel is as good as one to a container on this machine.
    pub(super) async fn accept(&self) -> io::Result<Channel> {
        let mut stream = self.bridge.streams.meet(INIT).await?;
        stream.read_u8().await?;
        let (ours, theirs) = UnixStream::pair()?;
        tokio::spawn(self.bridge.clone().relay(Channel::new(theirs), stream, standard_streams()));
        Ok(Channel::new(ours))
    }
}

/// What the first message to init carries.
fn standard_streams() -> Vec<Kind> {
    let (input, output, errors) = (io::stdin(), io::stdout(), io::stderr());
    let identity = |stream| Some(disk::identity(&file_of(stream).ok()?.metadata().ok()?));
    // After `2>&1`, the two must keep their order.
    let are_one = identity(output.as_fd()).is_some_and(|it| Some(it) == identity(errors.as_fd()));
    let streams = [
        (input.as_fd(), Kind::Input),
        (output.as_fd(), Kind::Output),
        (errors.as_fd(), if are_one { Kind::Same } else { Kind::Output }),
    ];
    streams.into_iter().filter(|(stream, _)| !stream.is_terminal()).map(|(_, kind)| kind).collect()
}

fn file_of(stream: BorrowedFd) -> io::Result<File> {
    stream.try_clone_to_owned().map(File::from)
}

/// The sidecar itself. It returns when standin has gone.
pub fn main() -> io::Result<()> {
    let Binary { files, words } = Binary::find()?;
    files.iter().try_for_each(|(target, source)| fs::copy(source, target).map(drop))?;
    let greeting = serde_json::to_vec(&Greeting { version: VERSION.into(), init: words })?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ended = runtime.block_on(async {
        let (input, output) = (file_of(io::stdin().as_fd())?, file_of(io::stdout().as_fd())?);
        [&input, &output].into_iter().try_for_each(|it| rustix::io::ioctl_fionbio(it, true))?;
        let input = pipe::Receiver::from_file_unchecked(input)?;
        let output = pipe::Sender::from_file_unchecked(output)?;
        let (streams, connection) = Streams::accept(tokio::io::join(input, output));
        tokio::select! {
            _ = connection => Ok(()),
            Err(error) = carry(Bridge::new(streams, Path::new(INIT_FOLDER)), &greeting) => Err(error),
        }
    });
    runtime.shutdown_background();
    ended
}

async fn carry(bridge: Bridge, greeting: &[u8]) -> io::Result<()> {
    let (listener, _) = listen_in(Path::new(INIT_FOLDER))?;
    let mut greeted = bridge.streams.meet(GREETING).await?;
    greeted.write_all(greeting).await?;
    greeted.shutdown().await?;

    let channel = Channel::blocking(listener.accept().await?.0)?;
    drop(listener);
    let mut stream = bridge.streams.meet(INIT).await?;
    stream.write_u8(0).await?;
    // A failure closes the channel, which init and standin both notice.
    let _ = bridge.relay(channel, stream, vec![Kind::Listener, Kind::Line, Kind::Terminal]).await;
    Ok(())
}
