//! Connections to an HTTP/2 origin: its stream limit, GOAWAY, and refused streams.

mod harm;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use bytes::Bytes;
use futures_util::future::join_all;
use h2::{Reason, RecvStream, server::SendResponse};
use http::{Request, Response};

use crate::{
    harness::{Got, Origin, Setup, Speaks, body, data, fed_body, get, post, soon},
    streaming::Puppet,
};

async fn echo(request: Request<RecvStream>, mut respond: SendResponse<Bytes>) {
    let (mut upload, mut all) = (request.into_body(), Vec::new());
    while let Some(Ok(piece)) = upload.data().await {
        upload.flow_control().release_capacity(piece.len()).unwrap();
        all.extend(piece);
    }
    let _ = respond
        .send_response(Response::new(()), false)
        .and_then(|mut reply| reply.send_data(all.into(), true));
}

#[tokio::test]
async fn another_connection_is_opened_when_the_stream_limit_is_reached() {
    let origin = Origin::raw(Speaks::Http2, async |stream| {
        let mut connection = h2::server::Builder::new()
            .max_concurrent_streams(3)
            .handshake::<_, Bytes>(stream)
            .await
            .unwrap();
        let mut held = Vec::new();
        while let Some(Ok((_, mut respond))) = connection.accept().await {
            held.push(respond.send_response(Response::new(()), false).unwrap());
        }
    })
    .await;
    let standin = Setup::allowing(&origin).start().await;
    let client = standin.client_of(&origin.authority(), Speaks::Http2).await;
    let replies =
        join_all((0..10).map(async |_| client.share().begin(get("/"), body("")).await.unwrap()))
            .await;
    assert!(replies.iter().all(|reply| reply.status() == 200));
    assert_eq!(origin.connections(), 4);
}

#[tokio::test]
async fn a_stream_is_reset_when_its_client_leaves_while_the_upload_is_blocked() {
    let (told, mut resets) = tokio::sync::mpsc::unbounded_channel();
    let origin = Origin::raw(Speaks::Http2, move |stream| {
        let told = told.clone();
        async move {
            let mut connection = h2::server::handshake(stream).await.unwrap();
            let (_unread, mut respond) = connection.accept().await.unwrap().unwrap();
            let mut reply = respond.send_response(Response::new(()), false).unwrap();
            tokio::spawn(async move { connection.accept().await });
            told.send(std::future::poll_fn(|cx| reply.poll_reset(cx)).await.unwrap()).unwrap();
        }
    })
    .await;
    let standin = Setup::allowing(&origin).start().await;
    let mut client = standin.client_of(&origin.authority(), Speaks::Http2).await;
    let (feed, upload) = fed_body();
    feed.send(data(vec![0; 200_000])).await.unwrap();
    let _reply = client.begin(post("/"), upload).await.unwrap();
    feed.send(Err(std::io::ErrorKind::Other.into())).await.unwrap();
    assert_eq!(soon("a reset", resets.recv()).await, Some(Reason::CANCEL));
}

#[tokio::test]
async fn after_a_goaway_running_streams_finish_and_new_ones_use_a_new_connection() {
    let origin = Origin::raw(Speaks::Http2, async |stream| {
        let mut connection = h2::server::handshake(stream).await.unwrap();
        while let Some(Ok((request, respond))) = connection.accept().await {
            tokio::spawn(echo(request, respond));
            connection.graceful_shutdown();
        }
    })
    .await;
    let standin = Setup::allowing(&origin).start().await;
    let (feed, upload) = crate::harness::fed_body();
    let mut slow = standin.client_of(&origin.authority(), Speaks::Http2).await;
    let others = async {
        feed.send(data("begun before, ")).await.unwrap();
        let mut client = standin.client(&origin).await;
        for n in 0..20 {
            assert_eq!(client.send_body(post("/"), n.to_string()).await.text(), n.to_string());
        }
        feed.send(data("ended after")).await.unwrap();
        drop(feed);
    };
    let (reply, ()) = tokio::join!(slow.begin(post("/"), upload), others);
    assert_eq!(Got::read(reply.unwrap()).await.text(), "begun before, ended after");
    assert!(origin.connections() > 1);
}

#[tokio::test]
async fn a_post_is_sent_again_once_and_only_if_the_origin_says_it_never_saw_it() {
    for (reason, resets, status, attempts) in [
        (Reason::REFUSED_STREAM, 1, 200, 2),
        (Reason::REFUSED_STREAM, 9, 502, 2),
        (Reason::INTERNAL_ERROR, 1, 502, 1),
    ] {
        let count = Arc::<AtomicUsize>::default();
        let counted = count.clone();
        let origin = Origin::raw(Speaks::Http2, move |stream| {
            let counted = counted.clone();
            async move {
                let mut connection = h2::server::handshake(stream).await.unwrap();
                while let Some(Ok((request, mut respond))) = connection.accept().await {
                    match counted.fetch_add(1, SeqCst) < resets {
                        true => respond.send_reset(reason),
                        false => drop(tokio::spawn(echo(request, respond))),
                    }
                }
            }
        })
        .await;
        let standin = Setup::allowing(&origin).start().await;
        let prompt = "p".repeat(200_000);
        let got = standin
            .client_of(&origin.authority(), Speaks::Http2)
            .await
            .send_body(post("/"), prompt.clone())
            .await;
        assert_eq!((got.status, count.load(SeqCst)), (status, attempts), "{reason}");
        assert_eq!(got.body == prompt, status == 200);
    }
}

#[tokio::test]
async fn an_http1_connection_is_reused_only_after_its_reply_has_ended() {
    let puppet = Puppet::start(Speaks::Http1, &[]).await;
    let standin = Setup::allowing(&puppet.origin).start().await;
    let mut client = standin.client(&puppet.origin).await;
    let first = client.begin(get("/"), body("")).await.unwrap();
    let (_, unfinished) = puppet.next().await;
    let _second = standin.client(&puppet.origin).await.begin(get("/"), body("")).await.unwrap();
    assert_eq!(puppet.origin.connections(), 2);
    drop(unfinished);
    Got::read(first).await;
    client.begin(get("/"), body("")).await.unwrap();
    assert_eq!(puppet.origin.connections(), 2);
}
