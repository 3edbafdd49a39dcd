//! HTTP/1.1 towards an origin.

use std::{
    error::Error,
    net::IpAddr,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Request, StatusCode, Uri,
    header::{CONTENT_LENGTH, COOKIE, HOST, TRANSFER_ENCODING},
    request::Parts,
};
use hyper::{
    body::{Body, Frame, Incoming},
    client::conn::http1,
};
use hyper_util::rt::TokioIo;

use super::{Answered, Download, Link, Setback, Switched, Upload, failed, pool::Origin, upload};
use crate::{header::has_item, policy::Authority, proxy::stop::Stop};

/// Some sites set more cookies than hyper's default of 100 allows.
const MAX_HEADERS: usize = 256;

pub struct Connection {
    pub sender: http1::SendRequest<Upload>,
    address: Option<IpAddr>,
    is_reused: bool,
}

impl Connection {
    pub async fn start(
        link: Link,
        address: Option<IpAddr>,
        target: &Authority,
    ) -> Result<Self, Stop> {
        let handshake =
            http1::Builder::new().max_headers(MAX_HEADERS).handshake(TokioIo::new(link)).await;
        let (sender, connection) = handshake.map_err(|error| failed(target, error))?;
        tokio::spawn(connection.with_upgrades());
        Ok(Self { sender, address, is_reused: false })
    }

    pub async fn send(
        mut self,
        origin: &Arc<Origin>,
        target: &Authority,
        head: &Parts,
        mut upload: Upload,
        is_websocket: bool,
    ) -> Result<Answered, Setback> {
        // RFC 9110 9.2.2: a kept connection may have been closed just as we used it.
        let may_repeat = self.is_reused && head.method.is_idempotent() && upload.is_end_stream();
        upload.commit();
        let mut reply = match self.sender.try_send_request(request(head, upload)).await {
            Ok(reply) => reply,
            Err(mut error) => {
                let unsent = error.take_message().map(Request::into_body);
                let error = error.into_error();
                return Err(match unsent.or_else(|| may_repeat.then(Upload::default)) {
                    Some(upload) => Setback::Retry(upload, error.to_string()),
                    None if error.is_user() => {
                        let cause = error.source().unwrap_or(&error);
                        Setback::Final(match cause.downcast_ref() {
                            Some(upload::Broken(stop)) => stop.clone(),
                            None => upload::broken(cause),
                        })
                    }
                    None => Setback::Final(failed(target, error)),
                });
            }
        };
        let mut switched = None;
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            if !(is_websocket && has_item(reply.headers(), http::header::UPGRADE, "websocket")) {
                return Err(Setback::Final(failed(
                    target,
                    "it switched to a protocol that was not offered",
                )));
            }
            let upgraded = hyper::upgrade::on(&mut reply)
                .await
                .map_err(|error| Setback::Final(failed(target, error)))?;
            switched = Some(Box::new(Switched::Right(TokioIo::new(upgraded))));
        }
        let address = self.address;
        let lease =
            switched.is_none().then(|| (Self { is_reused: true, ..self }, Arc::downgrade(origin)));
        Ok(Answered {
            reply: reply.map(|body| Download::Http1(Receiving { body, lease })),
            switched,
            address,
        })
    }
}

fn request(head: &Parts, upload: Upload) -> Request<Upload> {
    let mut headers = HeaderMap::with_capacity(head.headers.len() + 2);
    headers.extend(
        head.uri
            .authority()
            .and_then(|host| Some((HOST, HeaderValue::from_str(host.as_str()).ok()?))),
    );
    headers.extend(head.headers.iter().map(|(name, value)| (name.clone(), value.clone())));
    // RFC 9113 8.2.3.
    if head.headers.get_all(COOKIE).iter().nth(1).is_some() {
        let crumbs: Vec<_> =
            head.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let Ok(joined) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..])) {
            headers.insert(COOKIE, joined);
        }
    }
    // Said outright, or hyper would drop the body of a GET.
    if !upload.is_end_stream() && !headers.contains_key(CONTENT_LENGTH) {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    let mut request = Request::new(upload);
    *request.method_mut() = head.method.clone();
    *request.uri_mut() = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    *request.headers_mut() = headers;
    request
}

pub struct Receiving {
    pub body: Incoming,
    lease: Option<(Connection, Weak<Origin>)>,
}

impl Receiving {
    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if frame.as_ref().is_none_or(|frame| frame.as_ref().is_ok_and(Frame::is_trailers)) {
            self.release();
        }
        Poll::Ready(frame)
    }

    fn release(&mut self) {
        if let Some((connection, origin)) = self.lease.take()
            && let Some(origin) = origin.upgrade()
        {
            origin.keep(connection);
        }
    }
}

impl Drop for Receiving {
    fn drop(&mut self) {
        if self.body.is_end_stream() {
            self.release();
        }
    }
}
