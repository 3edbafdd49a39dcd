//! Allowed traffic passes as sent: at once, whole, and at any size.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use tokio::{
    io::AsyncWriteExt,
    sync::{Mutex, mpsc},
};

use crate::harness::{
    Body, Feed, Got, Origin, Raw, SECRET, Setup, Speaks, body, data, fed_body, get, post, soon,
};

pub const PAIRINGS: [(Speaks, Speaks); 4] = [
    (Speaks::Http1, Speaks::Http1),
    (Speaks::Http1, Speaks::Http2),
    (Speaks::Http2, Speaks::Http1),
    (Speaks::Http2, Speaks::Http2),
];

/// An origin that sends a head at once, and leaves the rest of each exchange to the test.
pub struct Puppet {
    pub origin: Origin,
    exchanges: Mutex<mpsc::UnboundedReceiver<(Request<Incoming>, Feed)>>,
}

impl Puppet {
    pub async fn start(speaks: Speaks, headers: &'static [(&'static str, &'static str)]) -> Self {
        let (sender, exchanges) = mpsc::unbounded_channel();
        let origin = Origin::streaming(speaks, move |request| {
            let (feed, content) = fed_body();
            sender.send((request, feed)).unwrap();
            let reply = headers
                .iter()
                .fold(Response::builder(), |reply, (name, value)| reply.header(*name, *value));
            std::future::ready(reply.body(content).unwrap())
        });
        Self { origin: origin.await, exchanges: Mutex::new(exchanges) }
    }

    pub async fn next(&self) -> (Request<Incoming>, Feed) {
        soon("a request", self.exchanges.lock().await.recv()).await.unwrap()
    }
}

pub async fn next_data(body: &mut Incoming) -> Bytes {
    soon("a piece of the body", body.frame()).await.unwrap().unwrap().into_data().unwrap()
}

pub fn trailers(name: &'static str, value: &str) -> std::io::Result<Frame<Bytes>> {
    Ok(Frame::trailers(HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())])))
}

#[tokio::test]
async fn a_head_and_each_event_arrive_before_the_next_is_sent() {
    for (client, upstream) in PAIRINGS {
        let puppet = Puppet::start(upstream, &[("content-type", "application/octet-stream")]).await;
        let standin = Setup::injecting(&puppet.origin, "always: true").start().await;
        let mut client = standin.client_of(&puppet.origin.authority(), client).await;
        let mut events = client.begin(get("/"), body("")).await.unwrap().into_body();
        let (_, feed) = puppet.next().await;
        for event in ["data: 1\n\n", "x", "data: 3\n\n"] {
            feed.send(data(event)).await.unwrap();
            assert_eq!(next_data(&mut events).await, event);
        }
    }
}

#[tokio::test]
async fn grpc_streams_both_ways_and_keeps_its_trailers() {
    let puppet = Puppet::start(Speaks::Http2, &[("content-type", "application/grpc")]).await;
    let standin = Setup::injecting(&puppet.origin, "").start().await;
    let mut client = standin.client_of(&puppet.origin.authority(), Speaks::Http2).await;
    let (up, upload) = fed_body();
    let call =
        post("/pkg.Chat/Talk").header("te", "trailers").header("authorization", standin.bearer());
    let mut reply = client.begin(call, upload).await.unwrap();
    let (mut request, down) = puppet.next().await;
    assert_eq!(request.headers()["te"], "trailers");
    assert_eq!(request.headers()["authorization"], format!("Bearer {SECRET}"));
    for _ in 0..3 {
        up.send(data("ping")).await.unwrap();
        assert_eq!(next_data(request.body_mut()).await, "ping");
        down.send(data("pong")).await.unwrap();
        assert_eq!(next_data(reply.body_mut()).await, "pong");
    }
    up.send(trailers("x-sum", "7")).await.unwrap();
    assert_eq!(request.into_body().collect().await.unwrap().trailers().unwrap()["x-sum"], "7");
    down.send(trailers("grpc-status", "0")).await.unwrap();
    assert_eq!(Got::read(reply).await.trailers["grpc-status"], "0");
}

#[tokio::test]
async fn a_trailers_only_reply_stays_one_frame_and_http1_gets_declared_trailers() {
    let origin = Origin::replying(Speaks::Http2, |_| {
        Response::builder().header("grpc-status", "16").body(body("")).unwrap()
    })
    .await;
    let standin = Setup::injecting(&origin, "").start().await;
    let reply = standin
        .client_of(&origin.authority(), Speaks::Http2)
        .await
        .begin(post("/"), body("x"))
        .await
        .unwrap();
    assert!(
        hyper::body::Body::is_end_stream(reply.body()) && reply.headers()["grpc-status"] == "16"
    );

    let puppet = Puppet::start(Speaks::Http1, &[("trailer", "x-sum")]).await;
    let standin = Setup::allowing(&puppet.origin).start().await;
    let reply = standin
        .client(&puppet.origin)
        .await
        .begin(get("/").header("te", "trailers"), body(""))
        .await
        .unwrap();
    puppet.next().await.1.send(trailers("x-sum", "7")).await.unwrap();
    assert_eq!(Got::read(reply).await.trailers["x-sum"], "7");
}

/// `mebibytes` in which no piece is like another.
fn numbered(mebibytes: usize) -> Body {
    let pieces = (0..mebibytes * 16).map(|n| data((n as u32).to_be_bytes().repeat(16 << 10)));
    http_body_util::StreamBody::new(futures_util::stream::iter(pieces)).boxed_unsync()
}

async fn digest(
    mut body: impl hyper::body::Body<Data = Bytes, Error: std::fmt::Debug> + Unpin,
) -> String {
    let mut digest = aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256);
    while let Some(frame) = body.frame().await {
        digest.update(frame.unwrap().data_ref().unwrap());
    }
    hex::encode(digest.finish())
}

pub async fn pass_both_ways(mebibytes: usize, speaks: Speaks, upstream: Speaks) {
    let origin = Origin::streaming(upstream, move |request| async move {
        let received = digest(request.into_body()).await;
        Response::builder().header("x-received", received).body(numbered(mebibytes)).unwrap()
    })
    .await;
    let standin = Setup::injecting(&origin, "").start().await;
    let (before, expected) = (standin.peak_kib(), digest(numbered(mebibytes)).await);
    let url = format!(
        "{}://{}/",
        if speaks == Speaks::Plain { "http" } else { "https" },
        origin.authority()
    );
    let mut client = standin.client_of(&origin.authority(), speaks).await;
    let reply = client.begin_with_no_deadline(post(&url), numbered(mebibytes)).await.unwrap();
    assert_eq!(reply.headers()["x-received"], expected);
    assert_eq!(digest(reply.into_body()).await, expected);
    let growth = standin.peak_kib() - before;
    assert!(growth < 40 << 10, "grew by {growth} KiB");
}

#[tokio::test]
async fn large_bodies_pass_unchanged_both_ways_in_flat_memory() {
    pass_both_ways(96, Speaks::Http1, Speaks::Http2).await;
    pass_both_ways(96, Speaks::Http2, Speaks::Http1).await;
    pass_both_ways(96, Speaks::Plain, Speaks::Plain).await;
}

#[tokio::test]
async fn every_byte_arrives_when_the_origin_closes_right_after_the_last() {
    const LENGTH: usize = 300_000;
    let origin = Origin::raw(Speaks::Plain, async |stream| {
        let mut raw = Raw(stream);
        raw.head().await;
        raw.send(format!(
            "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {LENGTH}\r\n\r\n{}",
            "x".repeat(LENGTH)
        ))
        .await;
        raw.0.shutdown().await.unwrap();
    })
    .await;
    let host = origin.authority();
    for tunnel in [false, true] {
        let standin = Arc::new(
            Setup::policy(&format!("allow: [{{ host: '{host}', tunnel: {tunnel} }}]"))
                .start()
                .await,
        );
        let slow_read = async |_| {
            let mut raw = standin.connected(&host).await;
            socket2::SockRef::from(&raw.0).set_recv_buffer_size(64 << 10).unwrap();
            raw.send(format!("GET / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n")).await;
            raw.head().await;
            raw.rest().await.len()
        };
        for _ in 0..10 {
            assert_eq!(futures_util::future::join_all((0..20).map(slow_read)).await, [LENGTH; 20]);
        }
    }
}

#[tokio::test]
async fn an_origin_that_dies_midway_never_looks_finished() {
    for (client, upstream) in PAIRINGS {
        let puppet = Puppet::start(upstream, &[]).await;
        let standin = Setup::injecting(&puppet.origin, "").start().await;
        let mut client = standin.client_of(&puppet.origin.authority(), client).await;
        let mut reply = client.begin(get("/"), body("")).await.unwrap().into_body();
        let (_, feed) = puppet.next().await;
        feed.send(data("half")).await.unwrap();
        assert_eq!(next_data(&mut reply).await, "half");
        feed.send(Err(std::io::ErrorKind::Other.into())).await.unwrap();
        assert!(soon("the end", reply.collect()).await.is_err());
        let line = &standin.audit(1).await[0];
        assert_eq!(
            (line["decision"].as_str(), line["reason"].as_str()),
            (Some("error"), Some("upstream_failed"))
        );
    }
}

#[tokio::test]
async fn a_client_that_leaves_cancels_the_request_and_half_an_upload_never_looks_whole() {
    for (speaks, upstream) in PAIRINGS {
        let puppet = Puppet::start(upstream, &[]).await;
        let standin = Setup::allowing(&puppet.origin).start().await;
        let host = puppet.origin.authority();
        drop(standin.client_of(&host, speaks).await.begin(get("/"), body("")).await.unwrap());
        soon("the origin to be told", puppet.next().await.1.closed()).await;

        let (feed, upload) = fed_body();
        feed.send(data("half")).await.unwrap();
        let _reply = standin.client_of(&host, speaks).await.begin(post("/"), upload).await.unwrap();
        let (request, _feed) = puppet.next().await;
        feed.send(Err(std::io::ErrorKind::Other.into())).await.unwrap();
        assert!(soon("the upload's end", request.into_body().collect()).await.is_err());
    }
}

#[tokio::test]
async fn stalled_readers_delay_no_other_stream_to_the_same_origin() {
    let origin = Origin::streaming(Speaks::Http2, async |request| {
        Response::new(numbered(if request.uri().path() == "/endless" { 1 << 20 } else { 16 }))
    })
    .await;
    let standin = Setup::allowing(&origin).start().await;
    let mut stalled = Vec::new();
    for _ in 0..6 {
        stalled.push(standin.client(&origin).await.begin(get("/endless"), body("")).await.unwrap());
    }
    assert_eq!(standin.client(&origin).await.send(get("/")).await.body.len(), 16 << 20);
    assert_eq!(origin.connections(), 1);
}
