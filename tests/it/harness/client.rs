//! The sandbox's side: an HTTP client, and a raw one for what no proper client would send.

use bytes::Bytes;
use http::{HeaderMap, Request, Response, request::Builder};
use http_body_util::BodyExt;
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{Body, Speaks, body, pki, soon};

pub fn get(target: &str) -> Builder {
    Request::get(target)
}

pub fn post(target: &str) -> Builder {
    Request::post(target)
}

pub struct Raw<Io>(pub Io);

impl<Io: AsyncRead + AsyncWrite + Unpin + Send + 'static> Raw<Io> {
    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).await.unwrap();
        self.0.flush().await.unwrap();
    }

    /// Reads up to a blank line, or the end.
    pub async fn head(&mut self) -> String {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n")
            && let Ok(byte) = soon("a head", self.0.read_u8()).await
        {
            head.push(byte);
        }
        String::from_utf8_lossy(&head).into_owned()
    }

    pub async fn exactly(&mut self, length: usize) -> String {
        let mut bytes = vec![0; length];
        soon("bytes", self.0.read_exact(&mut bytes)).await.unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Reads until the peer closes, cleanly or not.
    pub async fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        let _ = soon("the connection's end", self.0.read_to_end(&mut bytes)).await;
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub async fn tls(
        self,
        roots_pem: &str,
        name: &str,
        protocol: &str,
    ) -> std::io::Result<Raw<TlsStream<Io>>> {
        let connector = TlsConnector::from(pki::client_config(roots_pem, protocol));
        soon("a handshake", connector.connect(name.to_owned().try_into().unwrap(), self.0))
            .await
            .map(Raw)
    }

    /// Speaks HTTP from here on, to `authority`.
    pub async fn http(self, speaks: Speaks, authority: &str) -> Client {
        let io = TokioIo::new(self.0);
        let sender = if speaks == Speaks::Http2 {
            let handshake = http2::Builder::new(TokioExecutor::new())
                .initial_connection_window_size(1 << 30)
                .handshake(io)
                .await;
            let (sender, connection) = handshake.unwrap();
            tokio::spawn(connection);
            Sender::Http2(sender)
        } else {
            let (sender, connection) = http1::handshake(io).await.unwrap();
            tokio::spawn(connection.with_upgrades());
            Sender::Http1(sender)
        };
        Client { sender, authority: authority.to_owned() }
    }
}

pub struct Client {
    sender: Sender,
    authority: String,
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

impl Client {
    pub async fn send(&mut self, request: Builder) -> Got {
        self.send_body(request, Bytes::new()).await
    }

    pub async fn send_body(&mut self, request: Builder, content: impl Into<Bytes>) -> Got {
        Got::read(self.begin(request, body(content)).await.unwrap()).await
    }

    /// Gives the reply as soon as its head has come. A path is taken to be on the client's authority.
    pub async fn begin(
        &mut self,
        request: Builder,
        content: Body,
    ) -> hyper::Result<Response<Incoming>> {
        soon("a reply", self.begin_with_no_deadline(request, content)).await
    }

    pub async fn begin_with_no_deadline(
        &mut self,
        request: Builder,
        content: Body,
    ) -> hyper::Result<Response<Incoming>> {
        let mut request = request.body(content).unwrap();
        match &mut self.sender {
            Sender::Http1(sender) => {
                request.headers_mut().entry("host").or_insert(self.authority.parse().unwrap());
                sender.ready().await?;
                sender.send_request(request).await
            }
            Sender::Http2(sender) => {
                if request.uri().authority().is_none() {
                    *request.uri_mut() =
                        format!("https://{}{}", self.authority, request.uri()).parse().unwrap();
                }
                sender.send_request(request).await
            }
        }
    }

    /// Another handle on the same HTTP/2 connection.
    pub fn share(&self) -> Self {
        let Sender::Http2(sender) = &self.sender else { panic!("only HTTP/2 can be shared") };
        Self { sender: Sender::Http2(sender.clone()), authority: self.authority.clone() }
    }
}

/// A whole reply.
#[derive(Debug)]
pub struct Got {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: HeaderMap,
}

impl Got {
    pub async fn read(reply: Response<Incoming>) -> Self {
        let (head, content) = reply.into_parts();
        let content = soon("a body", content.collect()).await.unwrap();
        let trailers = content.trailers().cloned().unwrap_or_default();
        Self {
            status: head.status.as_u16(),
            headers: head.headers,
            body: content.to_bytes(),
            trailers,
        }
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The status, and standin's code if the reply is standin's own.
    pub fn outcome(&self) -> (u16, &str) {
        (self.status, self.header("x-standin-reason").unwrap_or(""))
    }
}
