//! Speaks as clearance does: its refusals, its log lines and its limits.
//!
//! Nothing here allows a request. It respells a target before the verdict, and rewords a refusal
//! after it.

use std::{
    fmt,
    io::{self, Write},
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::BoxFuture;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, header, uri::Scheme};
use hyper::{body::Incoming, ext::ReasonPhrase};

use super::{network::Remembering, settings::Settings};
use crate::{
    policy::{Authority, Host, Reason},
    proxy::{IDLE_UPSTREAM, Persona, Reply, Route, Via},
    report::{AuditEntry, Reporter, shortened},
    stop::{Failure, Stop},
    terminal::Printable,
    upstream::Dialer,
};

pub struct Imitation {
    settings: Settings,
    /// Off until the command says that standard output is the proxy's to write.
    logs: AtomicBool,
}

/// A request's method and target as the client spelt them, for the log.
struct Asked {
    method: Method,
    host: String,
    port: u16,
}

impl Persona for Imitation {
    fn answer<'a>(
        &'a self,
        reporter: &'a Arc<Reporter>,
        via: &'a Via,
        request: Request<Incoming>,
        route: Route<'a>,
    ) -> BoxFuture<'a, Response<Reply>> {
        Box::pin(self.reworded_answer(reporter, via, request, route))
    }

    fn allowed(&self, method: &Method, target: &Authority, address: Option<IpAddr>) {
        let (host, port) = (target.host.as_str(), target.port);
        let method = shortened(method.as_str());
        let address = address.map_or_else(|| "-".to_owned(), |address| address.to_string());
        self.log(&format!("ALLOW method={method} host={host} port={port} address={address}"));
    }

    fn denied(&self, method: &Method, target: &Authority, reason: &str) {
        self.log_denial(&Asked::new(method, target), reason);
    }

    fn max_connections(&self) -> i64 {
        self.settings.max_sockets
    }

    fn idle_timeout(&self) -> Duration {
        self.settings.idle_timeout
    }
}

impl Imitation {
    pub fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self { settings, logs: AtomicBool::new(false) })
    }

    pub fn adapt(&self, dialer: Dialer) -> Dialer {
        dialer.through(|network| Remembering::around(network, self.settings.dns_ttl))
    }

    /// Prints clearance's opening lines, and from now on a line for each decision.
    pub fn begin_log(&self, listener: impl fmt::Display) {
        let ports: Vec<_> = self.settings.ports.iter().map(u16::to_string).collect();
        self.logs.store(true, Relaxed);
        self.log(&format!("clearance listening on http://{listener}"));
        self.log(&format!("allowed hosts: {}", self.settings.hosts.join(", ")));
        self.log(&format!("allowed ports: {}", ports.join(",")));
    }

    /// Has `route` answer the request, and puts a refusal in clearance's words. One inside an
    /// opened connection keeps standin's, which API clients show.
    async fn reworded_answer(
        &self,
        reporter: &Arc<Reporter>,
        via: &Via,
        mut request: Request<Incoming>,
        route: Route<'_>,
    ) -> Response<Reply> {
        let read = match via {
            Via::Proxy => Asked::read(&request),
            Via::Inside { target, .. } => Ok(Asked::new(request.method(), target)),
            Via::Transparent { .. } => return route(request).await,
        };
        let malformed = |request: &Request<Incoming>, status, text: &str| {
            let entry = AuditEntry::new(reporter, Some((request.method(), request.uri())));
            let reply = Reply::stopped(&Failure::BadRequest.because(text), entry);
            reworded(reply, status, text)
        };
        let asked = match read {
            Ok(asked) => asked,
            Err(text) => return malformed(&request, StatusCode::BAD_REQUEST, text),
        };
        if let Some(target) = via.target() {
            let reply = route(request).await;
            if let Some(Stop::Refused(refusal)) = reply.extensions().get() {
                self.denied(&asked.method, target, &refusal.message);
            }
            return reply;
        }
        let Some(target) = asked.respell(request.uri_mut()) else {
            self.log_denial(&asked, "empty or invalid host");
            return malformed(&request, StatusCode::FORBIDDEN, "empty or invalid host");
        };
        let reply = route(request).await;
        let Some(stop) = reply.extensions().get::<Stop>() else { return reply };
        let (status, text) =
            self.words(stop, &target).unwrap_or((reply.status(), stop.message().to_owned()));
        if status == StatusCode::FORBIDDEN {
            self.log_denial(&asked, &text);
        }
        reworded(reply, status, &text)
    }

    /// The status and body with which clearance stops a request, where it has that reason too.
    fn words(&self, stop: &Stop, target: &Authority) -> Option<(StatusCode, String)> {
        let (host, port) = (target.host.as_str(), target.port);
        let refused = |text| Some((StatusCode::FORBIDDEN, text));
        let failed = |text: &str| Some((StatusCode::BAD_GATEWAY, text.to_owned()));
        match stop {
            Stop::Refused(refusal) => refused(match refusal.reason {
                Reason::HostNotAllowed if !self.settings.ports.contains(&port) => {
                    format!("port not allowed: {port}")
                }
                Reason::HostNotAllowed => format!("host not allowed: {host}"),
                Reason::PrivateAddress if target.host.ip().is_some() => {
                    format!("private IP blocked: {host}")
                }
                Reason::PrivateAddress => format!("no public address for {host}"),
                _ => return None,
            }),
            Stop::Failed(Failure::Dns, _) => refused(format!("getaddrinfo ENOTFOUND {host}")),
            // The dialer's message ends with the socket's error, as `Remembering` words it.
            Stop::Failed(Failure::Connect, message) => failed(message.rsplit(": ").next()?),
            Stop::Failed(Failure::ConnectTimeout, _) => failed(IDLE_UPSTREAM),
            Stop::Failed(..) => None,
        }
    }

    fn log_denial(&self, Asked { method, host, port }: &Asked, reason: &str) {
        let [method, host, reason] = [method.as_str(), host, reason].map(shortened);
        self.log(&format!("DENY method={method} host={host} port={port} reason={reason}"));
    }

    fn log(&self, line: &str) {
        if self.logs.load(Relaxed) {
            let _ = io::stdout().write_all(format!("{}\n", Printable(line)).as_bytes());
        }
    }
}

impl Asked {
    fn new(method: &Method, target: &Authority) -> Self {
        Self { method: method.clone(), host: target.host.as_str().to_owned(), port: target.port }
    }

    /// Reads a request to the proxy itself. The error is the body of clearance's 400.
    fn read(request: &Request<Incoming>) -> Result<Self, &'static str> {
        let (method, uri) = (request.method().clone(), request.uri());
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        let read = |authority: &str, default_port| {
            let (host, port) = match authority.rsplit_once(':') {
                Some((host, port)) if !port.contains(']') => (host, port.parse().ok()),
                _ => (authority, default_port),
            };
            let host = host.strip_prefix('[').and_then(|h| h.strip_suffix(']')).unwrap_or(host);
            let port = port.filter(|port| *port != 0 && !host.is_empty())?;
            Some(Self { method: method.clone(), host: host.to_owned(), port })
        };
        match uri.scheme() {
            scheme if method == Method::CONNECT => {
                read(authority, None).filter(|_| scheme.is_none()).ok_or("Bad CONNECT target")
            }
            None => Err("HTTP proxy requests must use absolute URLs"),
            Some(scheme) if *scheme != Scheme::HTTP => Err("Use CONNECT for HTTPS"),
            Some(_) => {
                read(authority.rsplit('@').next().unwrap_or(""), Some(80)).ok_or("Bad Request")
            }
        }
    }

    /// Rewrites the URL with the host as a browser reads it, so that `127.1` is judged, dialled and
    /// sent as `127.0.0.1`.
    fn respell(&self, uri: &mut Uri) -> Option<Authority> {
        let host = match self.host.parse::<IpAddr>() {
            Ok(ip) => ip.into(),
            Err(_) if self.host.contains('%') => return None,
            Err(_) => Host::parse(&url::Host::parse(&self.host).ok()?.to_string()).ok()?,
        };
        let target = Authority { host, port: self.port };
        let spelt = match (uri.scheme(), self.port) {
            (Some(_), 80) => target.host.to_string(),
            _ => target.to_string(),
        };
        let mut parts = uri.clone().into_parts();
        parts.authority = Some(spelt.parse().ok()?);
        *uri = Uri::from_parts(parts).ok()?;
        Some(target)
    }
}

fn reworded(mut reply: Response<Reply>, status: StatusCode, text: &str) -> Response<Reply> {
    *reply.status_mut() = status;
    reply.extensions_mut().remove::<ReasonPhrase>();
    reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    reply.body_mut().say(format!("{text}\n"));
    reply
}
