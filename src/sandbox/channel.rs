//! What standin and the sandbox's init say to each other: JSON with a length before it, and
//! descriptors beside it. When the channel closes, init exits and the sandbox ends with it.

use std::{
    ffi::OsString,
    fs,
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{fs::PermissionsExt, net::UnixStream},
    },
    path::{Path, PathBuf},
    sync::{Arc, mpsc::Sender},
    thread,
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::mpsc::Receiver;

use crate::{
    disk,
    sandbox::{Ending, view::View},
};

/// The hidden command that runs init.
pub const INIT_COMMAND: &str = "sandbox-init";

const MAX_DESCRIPTORS: usize = 4;
/// Room for the largest arguments and environment that a command can have, written as JSON.
pub const MAX_MESSAGE: u32 = 32 << 20;

#[cfg(target_os = "linux")]
const ON_RECEIPT: RecvFlags = RecvFlags::CMSG_CLOEXEC;
/// macOS has no such flag. There, init marks every descriptor before it starts the command.
#[cfg(not(target_os = "linux"))]
const ON_RECEIPT: RecvFlags = RecvFlags::empty();

/// The first message to init. It carries those of standard input, output and error that are not a
/// terminal.
#[derive(Serialize, Deserialize)]
pub struct InitOrders {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    /// Which standard streams are a terminal. The sandbox gets a terminal of its own for them.
    pub on_terminal: [bool; 3],
    pub place: Place,
    pub view: View,
}

#[derive(Serialize, Deserialize)]
pub enum Place {
    /// Init is to make the namespaces.
    Host { share: PathBuf },
    /// An engine has made them.
    Container,
    /// There are none. The command is `sandbox-exec`, and init stays outside its profile.
    Seatbelt,
}

/// From standin to init.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Start the command or, once started, continue it.
    Run {
        in_foreground: bool,
    },
    SignalCommand(String),
    SignalGroup(String),
    /// For a terminal that is out of standin's reach.
    Resize(Size),
}

#[derive(Serialize, Deserialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

/// From init to standin, which trusts none of it beyond the command's own fate.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// Carries the proxy's listener and the line to the switchboard, if the sandbox has a network
    /// of its own, and then the terminal, if any.
    Ready,
    Unconfinable {
        cause: String,
        /// The kernel has what was asked for, and did not permit it.
        is_forbidden: bool,
    },
    /// The sandbox is sealed, but not fit for the command.
    Unready {
        cause: String,
    },
    NotStarted {
        errno: i32,
    },
    Stopped {
        signal: i32,
    },
    Ended(Ending),
}

pub struct Channel(UnixStream);

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        Self(stream)
    }

    pub fn blocking(stream: tokio::net::UnixStream) -> io::Result<Self> {
        let stream = stream.into_std()?;
        stream.set_nonblocking(false)?;
        Ok(Self(stream))
    }

    /// One thread at a time may send.
    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let length = u32::try_from(body.len()).map_err(io::Error::other)?.to_be_bytes();

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let sent = rustix::io::retry_on_intr(|| {
            sendmsg(&self.0, &[IoSlice::new(&length)], &mut control, SendFlags::empty())
        })?;
        (&self.0).write_all(&[&length[sent..], &body].concat())
    }

    /// Fails with `UnexpectedEof` once the other side has gone.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            let buffers = &mut [IoSliceMut::new(&mut length)];
            recvmsg(&self.0, buffers, &mut control, ON_RECEIPT)
        })?;
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        (&self.0).read_exact(&mut length[received.bytes..])?;

        let length = u32::from_be_bytes(length);
        if length > MAX_MESSAGE {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut body = vec![0; length as usize];
        (&self.0).read_exact(&mut body)?;
        Ok((serde_json::from_slice(&body)?, descriptors))
    }

    pub fn close(&self) {
        // It fails only if the other side has closed it already.
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Opens the socket to which init in a container connects, and gives its path.
pub fn listen_in(folder: &Path) -> io::Result<(tokio::net::UnixListener, PathBuf)> {
    let listener = disk::with_short_path(folder, "channel", tokio::net::UnixListener::bind)?;
    // The container may run as any user. On the host, the folder around it keeps others out.
    let socket = folder.join("channel");
    fs::set_permissions(&socket, fs::Permissions::from_mode(0o666))?;
    Ok((listener, socket))
}

/// `D` holds the descriptors that go with a message. Dropping this closes the channel, once all is sent.
pub type Outgoing<T, D = Option<OwnedFd>> = Sender<(T, D)>;
pub type Incoming<T> = Receiver<(T, Vec<OwnedFd>)>;

/// Gives a channel a thread for each direction, so that a stuck init cannot hold up the proxy.
pub fn pump<Out, D, In>(channel: Arc<Channel>) -> io::Result<(Outgoing<Out, D>, Incoming<In>)>
where
    Out: Serialize + Send + 'static,
    D: IntoIterator<Item = OwnedFd> + Send + 'static,
    In: DeserializeOwned + Send + 'static,
{
    let (outgoing, to_send): (Outgoing<Out, D>, _) = std::sync::mpsc::channel();
    let (received, incoming) = tokio::sync::mpsc::channel(1);
    let reader = channel.clone();
    thread::Builder::new().spawn(move || {
        while reader.receive().is_ok_and(|message| received.blocking_send(message).is_ok()) {}
    })?;
    thread::Builder::new().spawn(move || {
        let sent = to_send.into_iter().try_for_each(|(message, descriptors)| {
            let descriptors = Vec::from_iter(descriptors);
            channel.send(&message, &Vec::from_iter(descriptors.iter().map(AsFd::as_fd)))
        });
        sent.inspect(|()| channel.close())
    })?;
    Ok((outgoing, incoming))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_message_is_an_error() {
        for bytes in [&b""[..], b"\0\0", b"\xff\xff\xff\xff", b"\0\0\0\x09{", b"\0\0\0\x02{}"] {
            let (mut sender, receiver) = UnixStream::pair().unwrap();
            sender.write_all(bytes).unwrap();
            drop(sender);
            assert!(Channel::new(receiver).receive::<Report>().is_err(), "{bytes:?}");
        }
    }
}
