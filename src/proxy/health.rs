//! `/metrics`, `/healthz` and `/readyz`, on a listener of their own.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, Uri, header};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::TcpListener, sync::Semaphore};

use super::Proxy;

/// A sandbox in the same pod can reach this port, and must not use up the proxy's descriptors.
const MAX_CONNECTIONS: usize = 64;

pub trait Health: Send + Sync + 'static {
    /// Why it is to be given no clients, if so.
    fn unreadiness(&self) -> Option<String>;
    fn metrics(self: Arc<Self>) -> impl Future<Output = String> + Send;
}

impl Health for Proxy {
    fn unreadiness(&self) -> Option<String> {
        match self.draining.is_cancelled() {
            true => Some("draining".to_owned()),
            false => self.tenant.check_in_service().err().map(|stop| stop.message().to_owned()),
        }
    }

    async fn metrics(self: Arc<Self>) -> String {
        self.reporter().metrics.text()
    }
}

/// Never returns. A proxy whose listener has died ends, so an answer at all means it is alive.
pub async fn serve(proxy: Arc<impl Health>, listener: TcpListener) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(super::ACCEPT_BACKOFF).await;
            continue;
        };
        let proxy = proxy.clone();
        tokio::spawn(async move {
            let service =
                service_fn(move |request: Request<_>| answer(proxy.clone(), request.uri().clone()));
            let _ = http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service)
                .await;
            drop(slot);
        });
    }
}

async fn answer(proxy: Arc<impl Health>, uri: Uri) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, text) = match (uri.path(), proxy.unreadiness()) {
        ("/metrics", _) => (StatusCode::OK, proxy.metrics().await),
        ("/readyz", Some(why)) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
        ("/healthz" | "/readyz", _) => (StatusCode::OK, "ok\n".to_owned()),
        _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".to_owned()),
    };
    let mut reply = Response::new(text.into());
    *reply.status_mut() = status;
    reply.headers_mut().insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
    );
    Ok(reply)
}
