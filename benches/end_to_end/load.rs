//! The client. It checks every status and length.

use std::{
    path::Path,
    sync::{Arc, LazyLock},
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    Request,
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    Error,
    origin::{MODEL_PATH, SMALL, provider},
    push,
};

/// A conversation of 200 KB.
static PROMPT: LazyLock<Bytes> = LazyLock::new(|| {
    let message = json!({ "role": "user", "content": "let x = \"y\";\n".repeat(130) });
    json!({ "model": "gpt-4o", "stream": true, "messages": vec![message; 95] }).to_string().into()
});

pub struct Route {
    /// The port of a proxy to which CONNECT is sent first.
    pub proxy: Option<u16>,
    /// For a gateway.
    pub token: Option<String>,
    pub port: u16,
    pub authorization: String,
    pub tls: Arc<rustls::ClientConfig>,
}

pub enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

pub fn trusting(ca: &Path) -> Result<Arc<rustls::ClientConfig>, Error> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca)?)?;
    let tls = rustls::ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?;
    let mut tls = tls.with_root_certificates(roots).with_no_client_auth();
    // Command-line clients are fresh processes and never resume.
    tls.resumption = rustls::client::Resumption::disabled();
    Ok(tls.into())
}

impl Route {
    pub async fn connect(&self, protocol: &str) -> Result<Sender, Error> {
        let mut tcp = TcpStream::connect(("127.0.0.1", self.proxy.unwrap_or(self.port))).await?;
        tcp.set_nodelay(true)?;
        if self.proxy.is_some() {
            let proof =
                self.token.as_ref().map(|it| format!("Proxy-Authorization: Bearer {it}\r\n"));
            let (host, proof) = (format!("localhost:{}", self.port), proof.unwrap_or_default());
            let head = format!("CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n{proof}\r\n");
            tcp.write_all(head.as_bytes()).await?;
            let mut reply = Vec::with_capacity(512);
            while !reply.ends_with(b"\r\n\r\n") && tcp.read_buf(&mut reply).await? > 0 {}
            if reply.get(9..12) != Some(b"200") {
                return Err(format!("CONNECT gave {:?}", String::from_utf8_lossy(&reply)).into());
            }
        }
        let connector = tokio_rustls::TlsConnector::from(self.tls.clone());
        let tls = connector
            .with_alpn(vec![protocol.into()])
            .connect("localhost".try_into()?, tcp)
            .await?;
        if tls.get_ref().1.alpn_protocol() == Some(b"h2") {
            let (sender, connection) =
                http2::handshake(TokioExecutor::new(), TokioIo::new(tls)).await?;
            tokio::spawn(connection);
            return Ok(Sender::Http2(sender));
        }
        let (sender, connection) = http1::handshake(TokioIo::new(tls)).await?;
        tokio::spawn(connection);
        Ok(Sender::Http1(sender))
    }

    /// Some proxies close after each reply, and a client then connects again.
    pub async fn reuse(&self, mut kept: Option<Sender>) -> Result<Sender, Error> {
        if let Some(Sender::Http1(sender)) = &mut kept
            && sender.ready().await.is_err()
        {
            kept = None;
        }
        match kept {
            Some(sender) => Ok(sender),
            None => self.connect("http/1.1").await,
        }
    }

    pub async fn post(&self, sender: &mut Sender, path: &str) -> Result<Incoming, Error> {
        let host = format!("localhost:{}", self.port);
        let (kind, body) = match path {
            push::PATH => (push::CONTENT_TYPE, push::BODY.clone()),
            MODEL_PATH => ("application/json", PROMPT.clone()),
            _ => ("application/json", Bytes::from_static(&[b' '; SMALL])),
        };
        let request = Request::post(path)
            .header("authorization", &self.authorization)
            .header("content-type", kind)
            .header("accept", "application/json")
            .header("user-agent", "benchmark/1");
        let body = Full::new(body);
        let response = match sender {
            Sender::Http1(sender) => {
                sender.send_request(request.header("host", host).body(body)?).await?
            }
            Sender::Http2(sender) => {
                sender
                    .send_request(request.uri(format!("https://{host}{path}")).body(body)?)
                    .await?
            }
        };
        if response.status() != 200 {
            return Err(format!("status {}", response.status()).into());
        }
        Ok(response.into_body())
    }

    pub async fn exchange(
        &self,
        sender: &mut Sender,
        path: &str,
        length: usize,
    ) -> Result<(), Error> {
        let (mut body, mut received) = (self.post(sender, path).await?, 0);
        while let Some(frame) = body.frame().await {
            received += frame?.data_ref().map_or(0, Bytes::len);
        }
        if received == length {
            Ok(())
        } else {
            Err(format!("{received} of {length} bytes").into())
        }
    }
}
