//! HTTP/1.1 towards an origin.

use std::{
    error::Error,
    io,
    net::IpAddr,
    pin::Pin,
    sync::Weak,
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
use tokio::task::AbortHandle;

use super::{
    Answered, Download, Link, Rebuff, Setback, Switched, Upload, UpstreamProxy, corporate, failed,
    upload,
};
use crate::{http::header::has_item, policy::Authority, stop::Stop};

/// Some sites set more cookies than hyper's default of 100 allows.
const MAX_HEADERS: usize = 256;

/// Takes a connection back once its reply has ended.
pub trait Keep: Send + Sync {
    fn keep(&self, connection: Connection);
}

pub struct Connection {
    pub sender: http1::SendRequest<Upload>,
    /// The corporate proxy, if that and not the origin reads the requests.
    pub forwarder: Option<Box<UpstreamProxy>>,
    task: AbortHandle,
    address: Option<IpAddr>,
    is_reused: bool,
}

/// Ends a connection whose exchange was given up with a body under way. Left to itself, hyper
/// would first wait for the origin to read what it has buffered.
struct Cutter(Option<AbortHandle>);

impl Drop for Cutter {
    fn drop(&mut self) {
        self.0.take().inspect(AbortHandle::abort);
    }
}

impl Connection {
    pub async fn start(
        link: Link,
        address: Option<IpAddr>,
        target: &Authority,
    ) -> Result<Self, Stop> {
        let handshake = (http1::Builder::new().max_headers(MAX_HEADERS).preserve_header_case(true))
            .handshake(TokioIo::new(link))
            .await;
        let (sender, connection) = handshake.map_err(|error| failed(target, error))?;
        let task = crate::http::turns::spawn(connection.with_upgrades()).abort_handle();
        Ok(Self { sender, forwarder: None, task, address, is_reused: false })
    }

    pub async fn send(
        mut self,
        keeper: Weak<dyn Keep>,
        target: &Authority,
        head: &Parts,
        mut upload: Upload,
        is_websocket: bool,
    ) -> Result<Answered, Setback> {
        // RFC 9110 9.2.2: a kept connection may have been closed just as we used it.
        let may_repeat = self.is_reused && head.method.is_idempotent() && upload.is_end_stream();
        upload.commit();
        let mut cutter = Cutter((!upload.is_end_stream()).then(|| self.task.clone()));
        let mut request = request(head, upload);
        if let Some(proxy) = &self.forwarder {
            proxy.address(&mut request, target).map_err(Setback::Final)?;
        }
        let mut reply = match self.sender.try_send_request(request).await {
            Ok(reply) => reply,
            Err(mut error) => {
                let unsent = error.take_message().map(Request::into_body);
                let error = error.into_error();
                return Err(match unsent.or_else(|| may_repeat.then(Upload::default)) {
                    Some(upload) => {
                        Setback::Retry(Rebuff::Failed, Some(upload.into()), error.to_string())
                    }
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
        if self.forwarder.is_some() {
            corporate::check_reply(&reply, target).map_err(Setback::Final)?;
        }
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
            cutter.0 = None;
            switched = Some(Box::new(Switched::Right(TokioIo::new(upgraded))));
        }
        let address = self.address;
        let ends_at_close = reply.body().size_hint().exact().is_none()
            && !reply.headers().contains_key(TRANSFER_ENCODING);
        let lease = switched.is_none().then(|| (Self { is_reused: true, ..self }, keeper));
        Ok(Answered {
            reply: reply
                .map(|body| Download::Http1(Receiving { body, lease, cutter, ends_at_close })),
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
    // hyper keeps there how the client spelt each header's name.
    request.extensions_mut().clone_from(&head.extensions);
    request
}

pub struct Receiving {
    pub body: Incoming,
    lease: Option<(Connection, Weak<dyn Keep>)>,
    cutter: Cutter,
    ends_at_close: bool,
}

/// Many servers close so, and clients take it as the end of a reply that has no length.
fn lacks_only_close_notify(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

impl Receiving {
    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).filter(|frame| {
            !(self.ends_at_close && frame.as_ref().is_err_and(lacks_only_close_notify))
        });
        if frame.as_ref().is_none_or(|frame| frame.as_ref().is_ok_and(Frame::is_trailers)) {
            self.release();
        }
        Poll::Ready(frame)
    }

    fn release(&mut self) {
        self.cutter.0 = None;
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
