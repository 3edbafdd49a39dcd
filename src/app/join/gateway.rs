//! Asks the gateway, again and again while no replica will serve.

use std::{fmt, io, sync::Arc, time::Duration};

use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::watch,
    time::{Instant, sleep, timeout},
};
use zeroize::Zeroizing;

use super::{JoinOptions, token::TokenFile};
use crate::{
    app::Failure,
    http::{
        carriage::{CARRY, Frame, SHARE, TRUST_HEADER, Token, UPGRADE},
        wire::Wire,
    },
    policy::Host,
    sandbox::share::Handout,
    stop::REASON_HEADER,
    terminal::Printable,
    upstream::Peer,
};

/// How long a client's connection waits for some replica.
const PATIENCE: Duration = Duration::from_secs(30);
/// Long enough for the gateway to give up on the API server.
const ATTEMPT: Duration = Duration::from_secs(12);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A token that has just changed may reach the gateway's file a moment after ours.
const REFUSALS: usize = 3;
const MAX_REPLY: usize = 8 << 20;

pub struct Gateway {
    peer: Peer,
    token: Arc<TokenFile>,
    /// The fingerprint that a replica gave last.
    trust: watch::Sender<String>,
    /// The last trouble that the person was told of.
    told: Mutex<String>,
}

/// A connection on which the gateway waits for frames.
pub struct Line {
    pub wire: Wire,
    /// Changes when there is a newer token than the one that opened it.
    pub token: watch::Receiver<Token>,
}

pub enum Trouble {
    Unreachable(io::Error),
    Answered { status: StatusCode, code: Option<String>, message: String },
}

struct Head {
    length: usize,
    status: StatusCode,
    body_length: usize,
    code: Option<String>,
    trust: Option<String>,
}

impl Gateway {
    pub fn new(options: &JoinOptions) -> Result<Arc<Self>, Failure> {
        let (url, ca, name) = (&options.gateway, &options.gateway_ca, &options.gateway_name);
        if !url.is_tls && (ca.is_some() || name.is_some()) {
            return Err(Failure::new(
                "--gateway-ca and --gateway-name are for TLS: write https:// in --gateway",
            ));
        }
        if !url.is_tls && !is_loopback(&url.authority.host) {
            tracing::warn!(
                "warning: with http:// the token crosses the network in the clear: give the gateway --tls-cert, and use https://"
            );
        }
        let peer = Peer::new(url.clone(), ca.clone(), name.as_ref())
            .map_err(|error| Failure::new(format!("--gateway-ca {error}")))?;
        let token = TokenFile::follow(options.token_file.clone()).map_err(Failure::new)?;
        Ok(Arc::new(Self { peer, token, trust: watch::Sender::default(), told: Mutex::default() }))
    }

    pub async fn first_handout(&self, wait: Duration) -> Result<Handout, Failure> {
        let attempt = async || match self.fetch().await {
            // Waiting would not mend these.
            Err(trouble) if trouble.is_of_tls() => Ok(Err(trouble)),
            Err(trouble) if trouble.may_pass() => {
                self.tell(format!("waiting for {}: {trouble}", self.peer.authority));
                Err(trouble)
            }
            fetched => fetched.map(Ok),
        };
        persist(wait, attempt).await.flatten().map_err(|trouble| {
            Failure::new(format!("cannot join {}: {trouble}{}", self.peer.authority, trouble.fix()))
        })
    }

    pub async fn handout(&self) -> Option<Handout> {
        self.noting(persist(PATIENCE, async || self.fetch().await).await).ok()
    }

    /// Returns when a replica gives another fingerprint of its CAs.
    pub async fn trusts_other_than(&self, fingerprint: &str) {
        let mut trust = self.trust.subscribe();
        while trust.changed().await.is_ok() && *trust.borrow_and_update() == fingerprint {}
    }

    /// `connect` is the head of the client's CONNECT, if it sent one. That asks nothing of any
    /// origin, so it goes to one replica after another until one begins to answer.
    pub async fn line(&self, connect: Option<&[u8]>) -> Result<Line, Trouble> {
        self.noting(persist(PATIENCE, || self.open(connect)).await)
    }

    async fn open(&self, connect: Option<&[u8]>) -> Result<Line, Trouble> {
        let asked = self.ask(CARRY, UPGRADE, StatusCode::SWITCHING_PROTOCOLS);
        let (mut line, head) = timeout(ATTEMPT, asked).await.map_err(io::Error::from)??;
        if let Some(trust) = head.trust {
            self.trust.send_replace(trust);
        }
        if let Some(connect) = connect {
            line.wire.write_all(&Frame::Data(connect).encode()).await?;
            line.wire.flush().await?;
            line.wire.peek(|bytes| bytes.first().copied()).await?;
        }
        Ok(line)
    }

    async fn fetch(&self) -> Result<Handout, Trouble> {
        let fetched = async {
            let (mut line, head) = self.ask(SHARE, "", StatusCode::OK).await?;
            Handout::parse(&body(&mut line.wire, &head).await?).map_err(|error| {
                let message = format!("its answer is not a gateway's: {error}");
                Trouble::Answered { status: head.status, code: None, message }
            })
        };
        timeout(ATTEMPT, fetched).await.map_err(io::Error::from)?
    }

    async fn ask(
        &self,
        what: &str,
        headers: &str,
        hoped: StatusCode,
    ) -> Result<(Line, Head), Trouble> {
        let mut wire = self.peer.connect().await?;
        let (host, token) = (&self.peer.authority, self.token.latest());
        let start =
            format!("{what} HTTP/1.1\r\nhost: {host}\r\n{headers}proxy-authorization: Bearer ");
        let request = Zeroizing::new([start.as_bytes(), &token.borrow()[..], b"\r\n\r\n"].concat());
        wire.write_all(&request).await?;
        wire.flush().await?;
        let head = wire.peek(read_head).await?.map_err(|error| {
            io::Error::new(io::ErrorKind::InvalidData, format!("its answer is not HTTP: {error}"))
        })?;
        wire.consume(head.length);
        if head.status == hoped {
            return Ok((Line { wire, token }, head));
        }
        let said: Value =
            serde_json::from_slice(&body(&mut wire, &head).await?).unwrap_or_default();
        let message = match said["message"].as_str() {
            Some(message) => message.trim_start_matches("standin: ").to_owned(),
            None => format!("it answered {}", head.status),
        };
        Err(Trouble::Answered { status: head.status, code: head.code, message })
    }

    fn noting<T>(&self, outcome: Result<T, Trouble>) -> Result<T, Trouble> {
        match &outcome {
            Ok(_) => self.told.lock().clear(),
            Err(trouble) => self.tell(format!("the gateway {}: {trouble}", self.peer.authority)),
        }
        outcome
    }

    fn tell(&self, message: String) {
        if std::mem::replace(&mut *self.told.lock(), message.clone()) != message {
            tracing::warn!("{message}");
        }
    }
}

fn is_loopback(host: &Host) -> bool {
    host.known_ip().is_some_and(|ip| ip.is_loopback()) || host.as_str() == "localhost"
}

async fn persist<T, F: Future<Output = Result<T, Trouble>>>(
    patience: Duration,
    attempt: impl Fn() -> F,
) -> Result<T, Trouble> {
    let (deadline, mut pause, mut refusals) = (Instant::now() + patience, FIRST_PAUSE, 0);
    loop {
        let trouble = match attempt().await {
            Ok(done) => return Ok(done),
            Err(trouble) => trouble,
        };
        if trouble.is_refusal() {
            (refusals, pause) = (refusals + 1, LONGEST_PAUSE);
        }
        let may_pass = trouble.may_pass() || (trouble.is_refusal() && refusals < REFUSALS);
        if !may_pass || Instant::now() >= deadline {
            return Err(trouble);
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

fn read_head(bytes: &[u8]) -> Option<Result<Head, httparse::Error>> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut reply = httparse::Response::new(&mut headers);
    let length = match reply.parse(bytes) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) => return None,
        Err(error) => return Some(Err(error)),
    };
    let text = |name: &str| {
        let header = reply.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        String::from_utf8(header.value.to_vec()).ok()
    };
    Some(Ok(Head {
        length,
        status: StatusCode::from_u16(reply.code.unwrap_or(0)).unwrap_or(StatusCode::BAD_GATEWAY),
        body_length: text("content-length").and_then(|text| text.parse().ok()).unwrap_or(0),
        code: text(REASON_HEADER),
        trust: text(TRUST_HEADER),
    }))
}

async fn body(wire: &mut Wire, head: &Head) -> io::Result<Vec<u8>> {
    let mut body = vec![0; head.body_length.min(MAX_REPLY)];
    wire.read_exact(&mut body).await?;
    Ok(body)
}

impl Trouble {
    /// Whether another replica, or the same one later, could do better.
    fn may_pass(&self) -> bool {
        match self {
            Self::Unreachable(_) => true,
            Self::Answered { status, .. } => status.is_server_error(),
        }
    }

    fn is_refusal(&self) -> bool {
        matches!(self, Self::Answered { status: StatusCode::PROXY_AUTHENTICATION_REQUIRED, .. })
    }

    fn is_of_tls(&self) -> bool {
        matches!(self, Self::Unreachable(error) if error.kind() == io::ErrorKind::InvalidData)
    }

    fn fix(&self) -> &'static str {
        match self {
            _ if self.is_of_tls() => {
                "\nuse https:// only if the gateway has --tls-cert. Name that certificate's CA with --gateway-ca, and a name in it with --gateway-name"
            }
            _ if self.may_pass() => {
                "\ncheck --gateway and the gateway's log, or give a longer --wait"
            }
            _ if self.is_refusal() => {
                "\ncheck --token-file, and the `clients` in the tenant's file"
            }
            _ => "",
        }
    }

    /// What the client gets in place of the gateway's answer, in the form of standin's other refusals.
    pub fn reply(&self) -> String {
        let (status, code) = match self {
            Self::Answered { status, code: Some(code), .. } => (status.as_u16(), code.as_str()),
            _ => (502, "gateway_unreachable"),
        };
        let message = format!("standin: the gateway: {self}");
        let error = json!({ "type": "api_error", "code": code, "message": message });
        let body = json!({ "type": "error", "error": error, "message": message }).to_string();
        format!(
            "HTTP/1.1 {status} {message}\r\n{REASON_HEADER}: {code}\r\n\
             content-type: text/plain; charset=utf-8\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}\n",
            body.len() + 1
        )
    }
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error)
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(error) => {
                write!(f, "no connection: {}", Printable(&error.to_string()))
            }
            Self::Answered { message, .. } => Printable(message).fmt(f),
        }
    }
}
