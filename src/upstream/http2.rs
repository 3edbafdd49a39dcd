//! HTTP/2 towards an origin, on `h2`, the library under hyper's own. Using it directly shows the
//! origin's stream limit and which streams it never processed, and saves two task hops a request.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream, client::SendRequest};
use http::{HeaderMap, Request, Version, request::Parts};
use hyper::body::{Body, Frame};
use tokio::task::AbortHandle;

use super::{
    Answered, Download, Link, MAX_HEAD, Rebuff, Setback, Upload, failed, pulse::Pulse,
    upload::Broken,
};
use crate::{
    http::{batch::Batched, turns},
    policy::Authority,
    stop::Stop,
};

/// What a stream whose reader has stalled can hold in memory.
const STREAM_WINDOW: u32 = 2 << 20;
/// The connection's window covers this many full streams, so a stalled one delays no other.
const MAX_STREAMS: usize = 512;
const MAX_FRAME: u32 = 64 << 10;
/// h2 ends the whole connection over a head that comes in too many frames for this size, so it is
/// far above `MAX_HEAD`, which fails one request.
const MAX_DECODED_HEAD: u32 = 4 << 20;
const SEND_BUFFER: usize = 256 << 10;

pub struct Connection {
    sender: SendRequest<Bytes>,
    /// Each open stream holds a clone.
    streams: Arc<()>,
    pulse: Arc<Pulse>,
}

/// Room for one stream.
pub struct StreamPlace {
    sender: SendRequest<Bytes>,
    stream: Arc<()>,
    pulse: Arc<Pulse>,
}

impl Connection {
    /// Returns once the origin has said how many streams it takes.
    pub async fn start(link: Link, target: &Authority) -> Result<Self, Stop> {
        give_up_on_silence(&link);
        let (link, batch) = Batched::pair(link);
        let handshake = (h2::client::Builder::new().enable_push(false).initial_max_send_streams(0))
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
            .max_frame_size(MAX_FRAME)
            .max_header_list_size(MAX_DECODED_HEAD)
            .max_send_buffer_size(SEND_BUFFER)
            .handshake(link);
        let (sender, mut connection) =
            handshake.await.map_err(|error| failed(target, describe(&error)))?;
        let settled = poll_fn(|cx| match batch.poll_turn(&mut connection, cx) {
            Poll::Ready(_) => Poll::Ready(false),
            Poll::Pending if sender.current_max_send_streams() > 0 => Poll::Ready(true),
            Poll::Pending => Poll::Pending,
        });
        let (streams, pulse) = (Arc::new(()), Arc::<Pulse>::default());
        // If it has closed already, its first request learns why.
        if settled.await
            && let Some(ping_pong) = connection.ping_pong()
        {
            let pulse = pulse.clone();
            turns::spawn(async move {
                tokio::select! {
                    biased;
                    _ = batch.drive(&mut connection) => {}
                    () = pulse.watch(ping_pong, || batch.progress()) => {}
                }
            });
        }
        Ok(Self { sender, streams, pulse })
    }

    /// False after a GOAWAY, an error or a silence.
    pub fn takes_streams(&mut self) -> bool {
        !self.pulse.is_retired()
            && !matches!(
                self.sender.poll_ready(&mut Context::from_waker(Waker::noop())),
                Poll::Ready(Err(_))
            )
    }

    pub fn is_idle(&self) -> bool {
        Arc::strong_count(&self.streams) == 1
    }

    pub fn has_room(&self) -> bool {
        let open = Arc::strong_count(&self.streams) - 1;
        open < MAX_STREAMS && open < self.sender.current_max_send_streams()
    }

    pub fn slot(&self) -> StreamPlace {
        StreamPlace {
            sender: self.sender.clone(),
            stream: self.streams.clone(),
            pulse: self.pulse.clone(),
        }
    }
}

/// Keep-alive probes stop while data is unacknowledged, and new requests would keep joining a dead
/// connection. An HTTP/2 peer always reads, so here silence can only mean that it is gone.
fn give_up_on_silence(link: &Link) {
    #[cfg(target_os = "linux")]
    if let Link::Right(tls) = link
        && let Some(tcp) = tls.get_ref().0.tcp()
    {
        let _ = socket2::SockRef::from(tcp)
            .set_tcp_user_timeout(Some(std::time::Duration::from_secs(45)));
    }
    let _ = link;
}

/// Leaves out a GOAWAY's debug data, which is the origin's text and is not masked.
pub fn describe(error: &h2::Error) -> String {
    error.reason().map_or_else(|| error.to_string(), |reason| format!("HTTP/2 error: {reason}"))
}

/// RFC 9113 8.7: these promise that the request was not processed.
fn rebuff(error: &h2::Error, is_first: bool) -> Option<Rebuff> {
    match error.reason().filter(|_| error.is_remote())? {
        Reason::HTTP_1_1_REQUIRED => Some(Rebuff::Http1Required),
        _ if error.is_go_away() && is_first => Some(Rebuff::FirstTurnedAway),
        _ if error.is_go_away() => Some(Rebuff::TurnedAway),
        Reason::REFUSED_STREAM => Some(Rebuff::Failed),
        _ => None,
    }
}

/// As HTTP/1.1 would write it.
fn size(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len()).sum()
}

impl StreamPlace {
    pub async fn send(
        mut self,
        target: &Authority,
        head: &Parts,
        upload: Upload,
    ) -> Result<Answered, Setback> {
        let mut request = Request::new(());
        (*request.method_mut(), *request.uri_mut()) = (head.method.clone(), head.uri.clone());
        (*request.version_mut(), *request.headers_mut()) = (Version::HTTP_2, head.headers.clone());
        let is_done = upload.is_end_stream();
        let (replied, stream) = match self.sender.send_request(request, is_done) {
            Ok(sent) => sent,
            Err(error) => {
                let rebuff = rebuff(&error, true).unwrap_or(Rebuff::Failed);
                return Err(Setback::Retry(rebuff, Some(upload.into()), describe(&error)));
            }
        };
        self.pulse.asked();
        let is_first = stream.stream_id().as_u32() == 1;
        let (mut sending, mut replied) =
            (Sending { upload, stream, is_done, waiting: None }, pin!(replied));
        let outcome = poll_fn(|cx| match sending.poll(cx) {
            Poll::Ready(Err(Broken(stop))) => Poll::Ready(Err(Setback::Final(stop))),
            _ => replied.as_mut().poll(cx).map(Ok),
        });
        let reply = match outcome.await? {
            Ok(reply) => reply,
            Err(error) => {
                // RFC 9110 9.2.2: a kept connection may have been lost just as we used it.
                let may_repeat =
                    error.is_io() && !is_first && is_done && head.method.is_idempotent();
                let cause = match self.pulse.is_dead() {
                    true => "its connection fell silent, and answered no PING".to_owned(),
                    false => describe(&error),
                };
                let upload = std::mem::take(&mut sending.upload).rewound();
                return Err(
                    match rebuff(&error, is_first).or(may_repeat.then_some(Rebuff::Failed)) {
                        Some(rebuff) => Setback::Retry(rebuff, upload.map(Box::new), cause),
                        None => Setback::Final(failed(target, cause)),
                    },
                );
            }
        };
        self.pulse.answered();
        if size(reply.headers()) > MAX_HEAD {
            return Err(Setback::Final(failed(target, "its reply's head is over 128 KiB")));
        }
        let uploading = (!sending.is_done).then(|| {
            // The reply has begun while the request still streams, as in two-way gRPC.
            let (mut sending, slot) = (Box::new(sending), self.stream.clone());
            sending.upload.commit();
            turns::spawn(async move { (poll_fn(|cx| sending.poll(cx)).await, slot) }).abort_handle()
        });
        let receiving =
            |stream| Download::Http2(Receiving { stream, uploading, _slot: self.stream });
        Ok(Answered { reply: reply.map(receiving), switched: None, address: None })
    }
}

struct Sending {
    upload: Upload,
    stream: SendStream<Bytes>,
    is_done: bool,
    /// Read from the client, and waiting for the origin's window.
    waiting: Option<Bytes>,
}

/// Not END_STREAM, or the origin would take half a body for the whole.
impl Drop for Sending {
    fn drop(&mut self) {
        if !self.is_done {
            self.stream.send_reset(Reason::CANCEL);
        }
    }
}

impl Sending {
    /// Fails only on the client's side. The origin's fault shows in the reply.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        while !self.is_done {
            let step = self.poll_step(cx);
            if step.is_pending() && self.stream.poll_reset(cx).is_pending() {
                return Poll::Pending;
            }
            self.is_done = !matches!(step, Poll::Ready(Ok(true)));
            if let Poll::Ready(Err(error)) = step {
                self.stream.send_reset(Reason::CANCEL);
                return Poll::Ready(Err(error));
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Sends one frame, and says whether more can follow.
    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, Broken>> {
        let data = match self.waiting.take() {
            Some(data) => data,
            None => match ready!(Pin::new(&mut self.upload).poll_frame(cx))
                .transpose()?
                .map(Frame::into_data)
            {
                Some(Ok(data)) => data,
                last => {
                    let _ = match last.and_then(|frame| frame.err()?.into_trailers().ok()) {
                        Some(trailers) => self.stream.send_trailers(trailers),
                        None => self.stream.send_data(Bytes::new(), true),
                    };
                    return Poll::Ready(Ok(false));
                }
            },
        };
        // h2 queues without limit, so all but the last piece wait for room.
        let is_last = self.upload.is_end_stream();
        if !is_last {
            self.stream.reserve_capacity(data.len());
            while self.stream.capacity() == 0 {
                match self.stream.poll_capacity(cx) {
                    Poll::Ready(Some(Ok(_))) => {}
                    Poll::Ready(_) => return Poll::Ready(Ok(false)),
                    Poll::Pending => {
                        self.waiting = Some(data);
                        return Poll::Pending;
                    }
                }
            }
        }
        Poll::Ready(Ok(self.stream.send_data(data, is_last).is_ok() && !is_last))
    }
}

pub struct Receiving {
    pub stream: RecvStream,
    uploading: Option<AbortHandle>,
    _slot: Arc<()>,
}

/// An upload that waits for the origin's window would not notice that its client has gone.
impl Drop for Receiving {
    fn drop(&mut self) {
        if let Some(uploading) = &self.uploading
            && !self.stream.is_end_stream()
        {
            uploading.abort();
        }
    }
}

impl Receiving {
    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        match ready!(self.stream.poll_data(cx)).transpose()? {
            Some(data) => {
                let _ = self.stream.flow_control().release_capacity(data.len());
                Poll::Ready(Some(Ok(Frame::data(data))))
            }
            None => self
                .stream
                .poll_trailers(cx)
                .map_ok(|trailers| trailers.map(Frame::trailers))
                .map(Result::transpose),
        }
    }
}
