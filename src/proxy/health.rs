//! `/metrics`, `/healthz` and `/readyz`, on a listener of their own.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::TcpListener, sync::Semaphore};

use super::Proxy;

/// A sandbox in the same pod can reach this port, and must not use up the proxy's descriptors.
const MAX_CONNECTIONS: usize = 64;

/// Never returns. A proxy whose listener has died ends, so an answer at all means it is alive.
pub async fn serve(proxy: Arc<Proxy>, listener: TcpListener) {
    proxy.listening.lock().extend(listener.local_addr().map(|address| address.to_string()));
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(super::ACCEPT_BACKOFF).await;
            continue;
        };
        let proxy = proxy.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| {
                std::future::ready(Ok::<_, Infallible>(answer(&proxy, request.uri().path())))
            });
            let _ = http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service)
                .await;
            drop(slot);
        });
    }
}

fn answer(proxy: &Proxy, path: &str) -> Response<Full<Bytes>> {
    let unready = |why: &str| (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n"));
    let (status, text) = match (path, proxy.tenant.check_in_service()) {
        ("/metrics", _) => (StatusCode::OK, proxy.reporter().metrics.text()),
        ("/readyz", _) if proxy.draining.is_cancelled() => unready("draining"),
        ("/readyz", Err(stop)) => unready(stop.message()),
        ("/healthz" | "/readyz", _) => (StatusCode::OK, "ok\n".to_owned()),
        _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".to_owned()),
    };
    let mut reply = Response::new(text.into());
    *reply.status_mut() = status;
    reply.headers_mut().insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
    );
    reply
}
