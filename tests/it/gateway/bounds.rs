//! A tenant at one of its bounds is refused, and its neighbour is not.

use http::Response;
use tokio::sync::watch;

use super::site::Site;
use crate::harness::{Origin, Speaks, body, data, eventually, fed_body, get, post};

#[tokio::test]
async fn connections_are_bounded_for_each_tenant() {
    let origin = Origin::start(Speaks::Http2).await;
    let site = Site::start(&origin, &["a", "b"], "--tenant-connections 2").await;
    let open = [site.client("a").await, site.client("a").await];
    let (head, _) = site.connect("a").await;
    assert!(head.starts_with("HTTP/1.1 503") && head.contains("too_many_connections"), "{head}");
    assert_eq!(site.call("b").await.status, 200);
    drop(open);
    let has_room = async || site.connect("a").await.0.starts_with("HTTP/1.1 200").then_some(());
    eventually("room for a connection", has_room).await;
}

/// `/silent` and `/endless` go on for as long as the sender that this gives is kept.
async fn origin_with_streams() -> (Origin, watch::Sender<()>) {
    let (alive, ended) = watch::channel(());
    let origin =
        Origin::replying(Speaks::Http2, move |seen| {
            let ((feed, content), mut ended) = (fed_body(), ended.clone());
            match seen.uri.path() {
                "/silent" => tokio::spawn(async move { drop((ended.changed().await, feed)) }),
                "/endless" => tokio::spawn(async move {
                    while feed.send(data(vec![b'x'; 64 << 10])).await.is_ok() {}
                }),
                _ => return Response::new(body("ok")),
            };
            Response::new(content)
        });
    (origin.await, alive)
}

#[tokio::test]
async fn streams_are_bounded_for_each_tenant() {
    let (origin, _alive) = origin_with_streams().await;
    let site = Site::start(&origin, &["a", "b"], "--tenant-streams 1").await;
    let mut client = site.client("a").await;
    let stream = client.begin(get("/silent"), body("")).await.unwrap();
    assert_eq!(site.call("a").await.outcome(), (503, "tenant_at_limit"));
    assert_eq!(site.call("b").await.status, 200);
    drop((stream, client));
    eventually("room for a stream", async || (site.call("a").await.status == 200).then_some(()))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn replies_that_are_not_read_are_cut_at_the_tenants_memory() {
    let (origin, _alive) = origin_with_streams().await;
    let site = Site::start(&origin, &["a", "b"], "--tenant-memory 5MiB").await;
    let mut unread = Vec::new();
    for _ in 0..6 {
        unread.push(site.client("a").await);
    }
    let begun = unread.iter_mut().map(|client| client.begin(get("/endless"), body("")));
    let _replies = futures_util::future::join_all(begun).await;
    site.said("a connection that fell behind was cut").await;
    assert_eq!(site.call("b").await.status, 200);
}

#[tokio::test]
async fn a_body_that_must_be_held_counts_against_the_tenants_memory() {
    let origin = Origin::start(Speaks::Http2).await;
    let site = Site::start(&origin, &[], "--tenant-memory 1MiB").await;
    site.tenant("a", "allow: [{ host: HOST, llm: { api: openai, models: { allow: ['*'] } } }]");
    site.reload().await.success();
    for (length, expected) in [(2 << 20, (503, "tenant_at_limit")), (1 << 10, (200, ""))] {
        let call = format!(r#"{{"model":"a","input":"{}"}}"#, "x".repeat(length));
        let got = site.client("a").await.send_body(post("/v1/responses"), call).await;
        assert_eq!(got.outcome(), expected);
    }
}
