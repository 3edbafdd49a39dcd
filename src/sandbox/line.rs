//! What standin and the sandbox's switchboard say to each other about connections. standin trusts
//! none of it: a target that is named here is judged like one in a CONNECT.

use std::{net::SocketAddr, os::fd::OwnedFd};

use serde::{Deserialize, Serialize};

/// standin's end. Each message may carry a connection.
pub struct Line {
    pub(super) requests: std::sync::mpsc::Sender<(Request, Option<OwnedFd>)>,
    pub(super) events: tokio::sync::mpsc::Receiver<(Event, Vec<OwnedFd>)>,
}

/// From standin to the switchboard.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Answer {
        call: Call,
        target: String,
        is_expected: bool,
    },
    Forward(u16),
    Unforward(u16),
    /// Carries a connection, to be joined to the sandbox's server on this port.
    Visit(u16),
}

/// From the switchboard to standin. A target is `host:port`.
#[derive(Serialize, Deserialize)]
pub enum Event {
    /// A client waits in `connect` for [`Request::Answer`].
    Dialling { call: Call, target: String },
    /// Carries the client's connection.
    Connected { target: String },
    /// The dial was expected, but could not be put through.
    Missed { target: String },
    /// Answers [`Request::Forward`].
    Forwarded { port: u16, failure: Option<String> },
    /// The switchboard cannot see dials, so only ports 443 and 80 work by name.
    Deaf { cause: String },
}

/// One call of `connect`, which the kernel holds until it is answered.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Call {
    pub id: u64,
    pub thread: u32,
    pub socket: i32,
    pub to: SocketAddr,
}
