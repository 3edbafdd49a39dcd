//! What standin and the sandbox's init say to each other: JSON with a length before it, and
//! descriptors beside it. When the channel closes, init exits and the sandbox ends with it.

use std::{
    ffi::OsString,
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::sandbox::{Ending, view::View};

const MAX_DESCRIPTORS: usize = 4;
/// Room for the largest arguments and environment that a command can have, written as JSON.
const MAX_MESSAGE: u32 = 32 << 20;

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
}

/// From standin to init.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Start the command or, once started, continue it.
    Run {
        in_foreground: bool,
    },
    SignalCommand(i32),
    SignalGroup(i32),
}

/// From init to standin, which trusts none of it beyond the command's own fate.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// Carries the proxy's listener, the line to the switchboard, and then the terminal, if any.
    Ready {
        all_sockets_sealed: bool,
    },
    Unconfinable {
        cause: String,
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

    /// One thread at a time may send.
    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let length = u32::try_from(body.len()).map_err(io::Error::other)?.to_be_bytes();

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let sent = rustix::io::retry_on_intr(|| {
            sendmsg(&self.0, &[IoSlice::new(&length)], &mut control, SendFlags::NOSIGNAL)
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
            recvmsg(&self.0, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)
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
