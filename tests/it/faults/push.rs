//! A push of any size passes its rules in the same memory, whether it is allowed, asked about or refused.

use bytes::Bytes;
use http::Response;
use http_body_util::BodyExt;

use crate::{
    harness::{Got, Origin, Setup, Speaks, body, data, fed_body},
    repositories::push::{push, start_of_push},
    steer::answer,
};

async fn pushes_of(mebibytes: usize) {
    let origin = Origin::streaming(Speaks::Http1, async |request| {
        let (mut content, mut length) = (request.into_body(), 0);
        while let Some(frame) = content.frame().await {
            length += frame.unwrap().data_ref().map_or(0, Bytes::len);
        }
        Response::new(body((length >> 20).to_string()))
    });
    let origin = origin.await;
    let rules = "push: { allow: ['refs/heads/agent/**'], ask: [refs/heads/release] }";
    let standin = Setup::injecting(&origin, rules).start().await;
    let send = async |branch: &str, mebibytes: usize| {
        let (mut client, (feed, sent)) = (standin.client(&origin).await, fed_body());
        let start = start_of_push(branch);
        let feeding = async move {
            feed.send(data(start)).await.unwrap();
            let piece = Bytes::from(vec![7; 1 << 20]);
            for _ in 0..mebibytes {
                feed.send(data(piece.clone())).await.unwrap();
            }
        };
        let request = push().header("authorization", standin.bearer());
        Got::read(tokio::join!(client.begin_with_no_deadline(request, sent), feeding).0.unwrap())
            .await
    };
    send("agent/a", 4).await;
    let before = standin.peak_kib();

    assert_eq!(send("agent/a", mebibytes).await.text(), mebibytes.to_string());
    assert_eq!(send("main", mebibytes).await.outcome(), (200, "ref_not_allowed"));
    let unasked = standin.peak_kib();
    let (asked, _) = tokio::join!(send("release", mebibytes), answer(&standin, &["approve"]));
    assert_eq!(asked.text(), mebibytes.to_string());

    let after = standin.peak_kib();
    println!(
        "peak KiB before pushes of {mebibytes} MiB, after two, and after one that waited: {before}, {unasked}, {after}"
    );
    assert!(unasked < before + (8 << 10) && after < before + (24 << 10));
}

#[tokio::test]
async fn pushes_of_a_hundred_mebibytes_are_not_held() {
    pushes_of(100).await;
}

#[tokio::test]
#[ignore = "slow in a debug build: .ci/faults runs it"]
async fn pushes_of_a_gibibyte_are_not_held() {
    pushes_of(1024).await;
}
