//! The mock API. It answers 401 unless the real key arrives, so a proxy cannot win by skipping the swap.

use std::{convert::Infallible, fs, io::Write, path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    Request, Response,
    body::{Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::{
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::net::TcpSocket;

use crate::{Error, process};

pub const PORT: u16 = 8443;
/// The same API, speaking only HTTP/1.1.
pub const HTTP1_PORT: u16 = 8444;
/// The same again, served only when nothing else wants the core.
pub const FLOOD_PORT: u16 = 8445;
pub const SECRET: &str = "sk-benchmark-4f9c2b7e1a6d8035c9e2f47b1d6a3c58";
pub const SMALL: usize = 1024;
pub const BULK: usize = 256 << 20;
pub const EVENT: &[u8] = b"data: {\"id\":\"c-1\",\"object\":\"chat.completion.chunk\",\"choices\":[{\"index\":0,\"delta\":{\"content\":\" token\"}}]}\n\n";
pub const EVENTS: usize = 200;
/// A model call. Its stream has the events, and then this.
pub const MODEL_PATH: &str = "/model-call/v1/chat/completions";
pub const USAGE: &[u8] = b"data: {\"model\":\"gpt-4o\",\"choices\":[],\"usage\":{\"prompt_tokens\":50000,\"completion_tokens\":200}}\n\n";
const CHUNK: usize = 64 << 10;

type Body = UnsyncBoxBody<Bytes, Infallible>;

/// One cipher suite and classic key exchange, so that every proxy does the same cryptography.
pub fn provider() -> Arc<CryptoProvider> {
    let cipher_suites = vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256];
    let kx_groups = vec![aws_lc_rs::kx_group::X25519, aws_lc_rs::kx_group::SECP256R1];
    CryptoProvider { cipher_suites, kx_groups, ..aws_lc_rs::default_provider() }.into()
}

pub fn make_certificates(work: &Path) -> Result<(), Error> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "benchmark");
    (params.is_ca, params.key_usages) =
        (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyUsagePurpose::KeyCertSign]);
    // The curve of standin's own leaves, so that every proxy pays the same for a handshake.
    let new_key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
    let (ca, key) = (CertifiedIssuer::self_signed(params, new_key()?)?, new_key()?);
    let leaf = CertificateParams::new(["localhost".to_owned()])?.signed_by(&key, &ca)?;
    for (name, certificate, key) in [("ca", ca.pem(), ca.key()), ("leaf", leaf.pem(), &key)] {
        fs::write(work.join(format!("{name}.pem")), &certificate)?;
        fs::write(work.join(format!("{name}.key")), key.serialize_pem())?;
        fs::write(work.join(format!("{name}-both.pem")), key.serialize_pem() + &certificate)?;
    }
    Ok(())
}

pub async fn serve(work: &Path) -> Result<(), Error> {
    let folder = work.to_owned();
    process::in_the_background(async move { listen(&folder, FLOOD_PORT, &["h2"]).await });
    tokio::try_join!(
        listen(work, HTTP1_PORT, &["http/1.1"]),
        listen(work, PORT, &["h2", "http/1.1"])
    )
    .map(drop)
}

async fn listen(work: &Path, port: u16, protocols: &[&str]) -> Result<(), Error> {
    let (leaf, key) = (
        CertificateDer::from_pem_file(work.join("leaf.pem"))?,
        PrivateKeyDer::from_pem_file(work.join("leaf.key"))?,
    );
    let tls = rustls::ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?;
    let mut tls = tls.with_no_client_auth().with_single_cert(vec![leaf], key)?;
    tls.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    let (acceptor, text) = (tokio_rustls::TlsAcceptor::from(Arc::new(tls)), text());

    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(([127, 0, 0, 1], port).into())?;
    let listener = socket.listen(4096)?;
    loop {
        let (tcp, _) = listener.accept().await?;
        tcp.set_nodelay(true)?;
        let (acceptor, text) = (acceptor.clone(), text.clone());
        tokio::spawn(async move {
            let Ok(tls) = acceptor.accept(tcp).await else { return };
            let service = service_fn(move |request| answer(request, text.clone()));
            let _ = auto::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(tls), service)
                .await;
        });
    }
}

/// Pseudo-random characters like a key's, so that a scan for secrets meets realistic near misses.
fn text() -> Bytes {
    const ALPHABET: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789- ";
    let next = |state: &u64| {
        Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407))
    };
    std::iter::successors(Some(1), next)
        .map(|state| ALPHABET[(state >> 58) as usize])
        .take(CHUNK)
        .collect()
}

async fn answer(request: Request<Incoming>, text: Bytes) -> Result<Response<Body>, Error> {
    let (head, mut body) = request.into_parts();
    while body.frame().await.transpose()?.is_some() {}
    let key = head
        .headers
        .get("authorization")
        .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    if key != Some(SECRET.as_bytes()) {
        return Ok(Response::builder().status(401).body(Body::default())?);
    }
    let event = || Ok(Frame::data(Bytes::from_static(EVENT)));
    let typed = |kind| Response::builder().header("content-type", kind);
    Ok(match head.uri.path() {
        "/bulk" => {
            let chunks =
                stream::repeat(text).take(BULK / CHUNK).map(|chunk| Ok(Frame::data(chunk)));
            typed("text/plain")
                .header("content-length", BULK)
                .body(StreamBody::new(chunks).boxed_unsync())?
        }
        path @ ("/events" | MODEL_PATH) => {
            let usage = (path == MODEL_PATH).then(|| Ok(Frame::data(Bytes::from_static(USAGE))));
            let events = stream::iter(0..EVENTS).then(move |_| async move {
                tokio::time::sleep(Duration::from_millis(5)).await;
                event()
            });
            let events = events.chain(stream::iter(usage));
            typed("text/event-stream").body(StreamBody::new(events).boxed_unsync())?
        }
        "/hold" => {
            let events = stream::iter([event()]).chain(stream::pending());
            typed("text/event-stream").body(StreamBody::new(events).boxed_unsync())?
        }
        "/hold-gzip" => {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(EVENT).and_then(|()| encoder.flush())?;
            let first = Ok(Frame::data(Bytes::copy_from_slice(encoder.get_ref())));
            let events = stream::iter([first]).chain(stream::pending());
            (typed("text/event-stream").header("content-encoding", "gzip"))
                .body(StreamBody::new(events).boxed_unsync())?
        }
        _ => typed("application/json").body(Full::new(text.slice(..SMALL)).boxed_unsync())?,
    })
}
