//! A connection's course: after CONNECT it is opened, or passes as a tunnel.

use std::{io, sync::Arc, time::SystemTime};

use http::Method;
use rustls::server::Acceptor;
use tokio::{io::AsyncReadExt, time::timeout};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};

use super::{
    admit::{HTTPS, Next, admit},
    dialled::{self, HTTP},
    serve::{self, Ending, OPENING_TIMEOUT, Session},
};
use crate::{
    http::wire::Wire,
    policy::{Admission, Authority, Host, Reason, Refusal},
    proxy::{Proxy, exchange::Via, relay::Relay},
    report::AuditEntry,
    stop::{Failure, Stop},
    tls::{self, hello::Hello},
};

const H2_PREFACE: &[u8] = b"PRI * HTTP/2.0";

/// A connection's whole life.
pub async fn converse(proxy: Arc<Proxy>, mut wire: Wire, dialled: Option<Authority>) {
    let next = match dialled {
        None => plain(&Session::new(proxy.clone(), Via::Proxy), &mut wire).await,
        Some(target) => Box::pin(as_dialled(&proxy, &mut wire, target)).await,
    };
    match next {
        Some(Next::Open(target, refusal)) => open(proxy, wire, target, refusal).await,
        Some(Next::Tunnel(relay)) => Box::pin(tunnel(proxy, wire, *relay)).await,
        Some(Next::Relay(relay)) => Box::pin(relay.run(&proxy, wire)).await,
        None => {}
    }
}

async fn plain(session: &Arc<Session>, wire: &mut Wire) -> Option<Next> {
    match serve::http1(session, wire).await {
        Ending::Upgraded(next, early_bytes) => {
            wire.put_back(&early_bytes);
            return Some(next);
        }
        // Without TLS, only a reset tells a client that a body with no length is incomplete.
        Ending::Aborted => drop(wire.tcp().map(|tcp| tcp.set_zero_linger())),
        Ending::Closed => {}
    }
    None
}

/// On port 443 a tunnel must carry TLS for the host that it named, or it could reach any other
/// site at the same address.
async fn tunnel(proxy: Arc<Proxy>, mut wire: Wire, mut relay: Relay) {
    let target = relay.under_way.target().clone();
    if target.port == HTTPS {
        let is_for_target = match opening(&proxy, server_name(&mut wire)).await {
            Ok(Hello::Named(Some(name))) => name == target.host,
            Ok(Hello::Named(None)) => target.host.ip().is_some(),
            Ok(_) => false,
            Err(_) => return,
        };
        if !is_for_target {
            let why = format!("a tunnel to {target} must carry TLS with that server name");
            if let Some(persona) = &proxy.persona {
                persona.denied(&Method::CONNECT, &target, &why);
            }
            return Stop::from(Reason::AuthorityMismatch.because(why)).record(&mut relay.entry);
        }
    }
    relay.run_unopened(&proxy, wire).await;
}

/// On the web's ports, the name that the client gives in TLS or HTTP counts before the one it dialled.
async fn as_dialled(proxy: &Arc<Proxy>, wire: &mut Wire, mut target: Authority) -> Option<Next> {
    let port = target.port;
    if port == HTTPS
        && let Hello::Named(Some(host)) = opening(proxy, server_name(wire)).await.ok()?
    {
        target.host = host;
    }
    if port == HTTP && !matches!(proxy.tenant.generation().policy.admit(&target), Admission::Tunnel)
    {
        return plain(&Session::new(proxy.clone(), Via::Transparent { port }), wire).await;
    }
    let admitted = admit(proxy, target).await;
    let next = admitted.map_err(|(stop, mut entry)| stop.record(&mut entry)).ok()?;
    let Next::Open(target, None) = &next else { return Some(next) };
    match opening(proxy, wire.peek(dialled::is_tls_or_http)).await {
        Ok(true) => return Some(next),
        Err(error) if error.kind() != io::ErrorKind::TimedOut => return None,
        // A silent client may be waiting for the server to speak first.
        Ok(false) | Err(_) => {}
    }
    Stop::from(dialled::not_http(target)).record(&mut AuditEntry::tunnel(proxy.reporter(), target));
    None
}

async fn server_name(wire: &mut Wire) -> io::Result<Hello> {
    wire.peek(|bytes| Some(tls::hello::read(bytes)).filter(|hello| *hello != Hello::Incomplete))
        .await
}

/// Bounds a step of a connection's start, and gives it up when the proxy drains.
async fn opening<T>(proxy: &Proxy, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::select! {
        biased;
        outcome = timeout(OPENING_TIMEOUT, step) => outcome?,
        () = proxy.out_of_patience() => Err(io::ErrorKind::Interrupted.into()),
    }
}

/// Serves the TLS or plain HTTP inside a CONNECT.
async fn open(proxy: Arc<Proxy>, mut wire: Wire, target: Authority, refusal: Option<Box<Refusal>>) {
    let session = |tls, server_name| {
        Session::new(proxy.clone(), Via::Inside { target: target.clone(), tls, server_name })
    };
    let is_decided =
        |bytes: &[u8]| bytes.len() >= H2_PREFACE.len() || !H2_PREFACE.starts_with(bytes);
    let start =
        wire.peek(|bytes| is_decided(bytes).then(|| (bytes[0], bytes.starts_with(H2_PREFACE))));
    let outcome = match Box::pin(opening(&proxy, start)).await {
        Ok((tls::hello::HANDSHAKE, _)) => {
            match Box::pin(opening(&proxy, handshake(&proxy, wire, &target.host))).await {
                Ok((stream, server_name)) => Ok(secure(session(true, server_name), stream).await),
                Err(error) => Err(error),
            }
        }
        Ok((_, is_h2)) => Ok(Box::pin(insecure(session(false, None), wire, is_h2)).await),
        Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(error),
        Err(_) => Ok(false),
    };
    // Each request has left its own line. A connection that had none may still be worth one.
    let stop = match (outcome, refusal) {
        (Ok(true), _) | (Ok(false), None) => return,
        (_, Some(refusal)) => Stop::Refused(refusal),
        (Err(error), None) => {
            Failure::ClientTls.because(format!("no TLS with a client of {target}: {error}"))
        }
    };
    stop.record(&mut AuditEntry::tunnel(proxy.reporter(), &target));
}

/// The leaf is for the name that the client expects, so that it can read a refusal of that name.
async fn handshake(
    proxy: &Proxy,
    wire: Wire,
    host: &Host,
) -> io::Result<(Box<TlsStream<Wire>>, Option<Host>)> {
    let start = LazyConfigAcceptor::new(Acceptor::default(), wire).await?;
    let server_name = start
        .client_hello()
        .server_name()
        .map(Host::parse)
        .transpose()
        .map_err(io::Error::other)?;
    let config = proxy.leaves.config(server_name.as_ref().unwrap_or(host), SystemTime::now());
    Ok((Box::new(start.into_stream(config.map_err(io::Error::other)?).await?), server_name))
}

/// Says whether any request came.
async fn secure(session: Arc<Session>, mut stream: Box<TlsStream<Wire>>) -> bool {
    if stream.get_ref().1.alpn_protocol() == Some(tls::H2) {
        Box::pin(serve::http2(&session, stream)).await;
    } else if let Ending::Upgraded(Next::Relay(relay), early_bytes) =
        serve::http1(&session, &mut stream).await
    {
        let (reader, writer) = tokio::io::split(stream);
        Box::pin(
            relay
                .run(&session.proxy, tokio::io::join(early_bytes.as_slice().chain(reader), writer)),
        )
        .await;
    }
    session.has_requests()
}

async fn insecure(session: Arc<Session>, mut wire: Wire, is_h2: bool) -> bool {
    if is_h2 {
        serve::http2(&session, wire).await;
    } else if let Some(Next::Relay(relay)) = plain(&session, &mut wire).await {
        relay.run(&session.proxy, wire).await;
    }
    session.has_requests()
}
