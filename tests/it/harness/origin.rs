//! A mock origin that records what reaches it. It has a certificate for whatever name is asked for.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, Uri, Version};
use http_body_util::BodyExt;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use parking_lot::Mutex;
use rustls::server::Acceptor;
use tokio::{
    net::{TcpSocket, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};
use tokio_util::{either::Either, task::AbortOnDropHandle};

use super::{Body, body, pki};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Speaks {
    Plain,
    Http1,
    /// And HTTP/1.1 for a client that offers only that.
    Http2,
}

#[derive(Debug, Clone)]
pub struct Seen {
    pub method: Method,
    pub uri: Uri,
    pub version: Version,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The path and query.
    pub fn target(&self) -> &str {
        self.uri.path_and_query().unwrap().as_str()
    }
}

pub struct Origin {
    pub port: u16,
    seen: Arc<Mutex<Vec<Seen>>>,
    connections: Arc<AtomicUsize>,
    _accepting: AbortOnDropHandle<()>,
}

pub type Stream = Either<TcpStream, TlsStream<TcpStream>>;

impl Origin {
    /// Answers `ok` to everything.
    pub async fn start(speaks: Speaks) -> Self {
        Self::replying(speaks, |_| Response::new(body("ok"))).await
    }

    /// Reads and records each request whole, then answers.
    pub async fn replying(
        speaks: Speaks,
        reply: impl Fn(&Seen) -> Response<Body> + Send + Sync + 'static,
    ) -> Self {
        let (seen, reply) = (Arc::<Mutex<Vec<Seen>>>::default(), Arc::new(reply));
        let record = seen.clone();
        let origin = Self::streaming(speaks, move |request| {
            let (record, reply) = (record.clone(), reply.clone());
            async move {
                let (head, content) = request.into_parts();
                let Ok(content) = content.collect().await else {
                    return Response::new(body("cut short"));
                };
                let (method, uri, version, headers) =
                    (head.method, head.uri, head.version, head.headers);
                let seen = Seen { method, uri, version, headers, body: content.to_bytes() };
                let answer = reply(&seen);
                record.lock().push(seen);
                answer
            }
        });
        Self { seen, ..origin.await }
    }

    /// Hands over each request as it begins, and records none.
    pub async fn streaming<F>(
        speaks: Speaks,
        handle: impl Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        Self::raw(speaks, move |stream| {
            let handle = handle.clone();
            let service = service_fn(move |request| {
                futures_util::FutureExt::map(handle(request), Ok::<_, Infallible>)
            });
            async move {
                let mut builder = auto::Builder::new(TokioExecutor::new());
                builder.http2().max_header_list_size(1 << 20);
                let _ = builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
            }
        })
        .await
    }

    /// Hands over each connection, after TLS if it speaks that.
    pub async fn raw<F>(
        speaks: Speaks,
        handle: impl Fn(Stream) -> F + Clone + Send + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(4096).unwrap();
        let (port, connections) =
            (listener.local_addr().unwrap().port(), Arc::<AtomicUsize>::default());
        let count = connections.clone();
        let accepting = tokio::spawn(async move {
            let mut served = JoinSet::new();
            while let Ok((tcp, _)) = listener.accept().await {
                count.fetch_add(1, SeqCst);
                let handle = handle.clone();
                served.spawn(async move {
                    if let Some(stream) = secure(speaks, tcp).await {
                        handle(stream).await;
                    }
                });
                while served.try_join_next().is_some() {}
            }
        });
        Self {
            port,
            seen: Arc::default(),
            connections,
            _accepting: AbortOnDropHandle::new(accepting),
        }
    }

    pub fn authority(&self) -> String {
        format!("localhost:{}", self.port)
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }

    pub fn last(&self) -> Seen {
        self.seen.lock().last().cloned().expect("a request reached the origin")
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }
}

async fn secure(speaks: Speaks, tcp: TcpStream) -> Option<Stream> {
    tcp.set_nodelay(true).ok()?;
    let protocols: &[&str] = match speaks {
        Speaks::Plain => return Some(Either::Left(tcp)),
        Speaks::Http1 => &["http/1.1"],
        Speaks::Http2 => &["h2", "http/1.1"],
    };
    let start = LazyConfigAcceptor::new(Acceptor::default(), tcp).await.ok()?;
    let config =
        pki::server_config(start.client_hello().server_name().unwrap_or("127.0.0.1"), protocols);
    start.into_stream(config).await.ok().map(Either::Right)
}
