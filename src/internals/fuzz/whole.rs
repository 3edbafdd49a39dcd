//! The whole path: a client's bytes go to a real proxy, and mock origins judge what reaches them.

use std::{io, net::IpAddr, sync::Arc, time::SystemTime};

use futures_util::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{
    internals::LoadedPolicy,
    policy::{Host, Vetted},
    proxy::{Access, Listener, Proxy},
    report::{Audit, AuditTarget, Reporter},
    tenant::{Generation, Tenant},
    tls::{Ca, Leaves},
    upstream::{Dialer, Network},
};

const SECRET: &str = "sk-WHOLE-0123456789abcdef";
/// Each has the address 127.0.0.1 plus its position.
const HOSTS: [&str; 2] = ["api.example", "site.example"];
const POLICY: &str = "
allow: [site.example]
allow_private: [127.0.0.0/8]
deny: [{ host: site.example, methods: [DELETE] }, { host: site.example, paths: ['/admin/**'] }]
credentials: [{ service: api, env: KEY, inject: [{ host: api.example, header: x-key, query: key }] }]";

/// Origins that echo each request. A task's panic would go unseen, so they note what they find.
#[derive(Clone)]
struct Origins {
    leaves: Arc<Leaves>,
    /// Whether each look-up and request kept the promises, and what it was.
    seen: Arc<Mutex<Vec<(bool, String)>>>,
}

/// The secret goes only to its host and place, over TLS, and never comes back. Nothing that the
/// policy refuses is looked up or sent. `@1` in the input stands for the placeholder.
pub fn whole_path(input: &[u8]) -> bool {
    let LoadedPolicy { policy, vault } =
        LoadedPolicy::new(POLICY, &|_| Some(SECRET.to_owned())).expect("the policy is valid");
    let marked = regex::bytes::Regex::new("@1").expect("the pattern is valid");
    let input = marked.replace_all(input, vault.placeholders().text(0).as_bytes()).into_owned();
    let converse = async {
        let pem = Ca::generate(SystemTime::now())?;
        let ca = || Ca::from_pem(&pem, &pem, SystemTime::now());
        let origins = Origins { leaves: Leaves::new(ca()?)?.into(), seen: Arc::default() };
        let mut roots = rustls::RootCertStore::empty();
        roots.add(ca()?.certificates()[0].clone())?;
        let tls = rustls::ClientConfig::builder_with_provider(crate::tls::provider());
        let tls = tls.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        let dialer = Dialer::new(tls.with_no_client_auth().into(), None, Vec::new());
        let dialer = dialer.through(|_| Box::new(origins.clone()));
        let audit = Audit::open(AuditTarget::Appended("/dev/null".into()))?;
        let reporter = Reporter::new(audit, Arc::default());
        let tenant =
            Tenant::new(Generation::new(policy, vault), reporter.clone(), "".as_ref(), None);
        let proxy = Proxy::new(tenant, Access::default(), Leaves::new(ca()?)?, dialer, None);
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let mut client = TcpStream::connect(listener.local_addr()?).await?;
        tokio::spawn(proxy.serve(Listener::Tcp(listener)));
        client.write_all(&input).await?;
        // All runs on this thread and the loopback, so turns can be counted where time would vary.
        let mut received = Vec::new();
        for _ in 0..400 {
            tokio::task::yield_now().await;
            client.read_buf(&mut received).now_or_never();
        }
        client.set_zero_linger()?;
        reporter.audit.close();
        Ok::<_, Box<dyn std::error::Error>>((received, origins.seen.lock().clone()))
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let (received, seen) = runtime.expect("it starts").block_on(converse).expect("the mocks start");
    if has_secret(&input) {
        return false;
    }
    assert!(!has_secret(&received) && seen.iter().all(|(is_right, _)| *is_right), "{seen:?}");
    seen.iter().any(|(_, text)| has_secret(text.as_bytes()))
}

fn has_secret(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, SECRET.as_bytes()).is_some()
}

impl Network for Origins {
    fn resolve(&self, name: &str) -> BoxFuture<'static, io::Result<Vec<IpAddr>>> {
        let position = HOSTS.iter().position(|host| *host == name);
        self.seen.lock().push((position.is_some(), name.to_owned()));
        let address = position.map(|at| IpAddr::from([127, 0, 0, 1 + at as u8]));
        Box::pin(std::future::ready(Ok(Vec::from_iter(address))))
    }

    fn connect(&self, to: Vetted) -> BoxFuture<'static, io::Result<TcpStream>> {
        let (origins, to) = (self.clone(), to.address());
        self.seen
            .lock()
            .push((to.ip().is_loopback() && [80, 443].contains(&to.port()), to.to_string()));
        Box::pin(async move {
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            let ours = TcpStream::connect(listener.local_addr()?).await?;
            let host = HOSTS[usize::from(to.ip() != IpAddr::from([127, 0, 0, 1]))];
            tokio::spawn(origins.serve(host, listener.accept().await?.0));
            Ok(ours)
        })
    }
}

impl Origins {
    async fn serve(self, host: &'static str, tcp: TcpStream) -> Option<()> {
        let mut first = [0];
        tcp.set_nodelay(true).and(tcp.set_zero_linger()).and(tcp.peek(&mut first).await).ok()?;
        let is_tls = first == [crate::tls::hello::HANDSHAKE];
        let config = self.leaves.config(&Host::parse(host).ok()?, SystemTime::now()).ok()?;
        let service = service_fn(move |request| self.clone().echo(host, is_tls, request));
        let http1 = hyper::server::conn::http1::Builder::new();
        if !is_tls {
            return http1.serve_connection(TokioIo::new(tcp), service).await.ok();
        }
        let tls = tokio_rustls::TlsAcceptor::from(config).accept(tcp).await.ok()?;
        if tls.get_ref().1.alpn_protocol() != Some(crate::tls::H2) {
            return http1.serve_connection(TokioIo::new(tls), service).await.ok();
        }
        let http2 = http2::Builder::new(TokioExecutor::new());
        http2.serve_connection(TokioIo::new(tls), service).await.ok()
    }

    async fn echo(
        self,
        host: &str,
        is_tls: bool,
        request: Request<Incoming>,
    ) -> hyper::Result<Response<Full<bytes::Bytes>>> {
        let (head, body) = request.into_parts();
        let text =
            |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let query = url::form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes());
        let places: Vec<_> =
            (head.headers.iter().map(|(name, value)| (name.to_string(), text(value))))
                .chain(query.map(|(name, value)| (format!("?{name}"), value.into_owned())))
                .chain([("path".to_owned(), head.uri.path().to_owned())])
                .collect();
        let is_misplaced = |(place, value): &(String, String)| {
            let is_named = ["authorization", "x-key", "?key"].contains(&place.as_str());
            has_secret(value.as_bytes()) && !(host == HOSTS[0] && is_tls && is_named)
        };
        let is_denied = host == HOSTS[1]
            && (head.method == "DELETE" || head.uri.path().split('/').nth(1) == Some("admin"));
        let echo = format!("{host} {} {places:?}", head.method);
        self.seen.lock().push((!is_denied && !places.iter().any(is_misplaced), echo.clone()));
        let body = body.collect().await?.to_bytes();
        self.seen.lock().push((!has_secret(&body), "a body".to_owned()));
        Ok(Response::new(echo.into()))
    }
}
