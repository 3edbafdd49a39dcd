//! Mixed requests while origins reset, stall and say GOAWAY, the policy reloads, and secrets rotate.

use std::{
    cell::Cell,
    io::{BufRead, BufReader},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use rustix::process::Signal;
use tokio::sync::Notify;

use super::{descriptors, descriptors_return_to};
use crate::harness::{Body, Origin, Setup, Speaks, Standin, body, data, fed_body, post};

const WORKERS: usize = 24;
const NAMES: [&str; 3] = ["one", "two", "open"];

/// Says who it is and what it got, so that the client can tell a wrong or misdelivered reply.
async fn answer(
    name: &str,
    request: Request<Incoming>,
    go_away: &Notify,
) -> std::io::Result<Response<Body>> {
    let key =
        request.headers().get("authorization").map_or("-", |key| key.to_str().unwrap()).to_owned();
    let is_ours =
        if name == "open" { key == "-" } else { key.starts_with(&format!("secret-of-{name}-")) };
    let (fault, sent) = (
        request.uri().path().to_owned(),
        request.into_body().collect().await.map_err(std::io::Error::other)?,
    );
    let text = format!("{name} {is_ours} {} {key}", str::from_utf8(&sent.to_bytes()).unwrap());
    match &*fault {
        "/reset" => return Err(std::io::ErrorKind::Other.into()),
        "/stall" => tokio::time::sleep(Duration::from_millis(20)).await,
        "/goaway" => go_away.notify_one(),
        "/cut" => {
            let (feed, cut) = fed_body();
            tokio::spawn(async move {
                (
                    feed.send(data("half")).await,
                    feed.send(Err(std::io::ErrorKind::Other.into())).await,
                )
            });
            return Ok(Response::new(cut));
        }
        _ => {}
    }
    Ok(Response::new(body(text)))
}

async fn origin(name: &'static str, speaks: Speaks) -> Origin {
    Origin::raw(speaks, move |stream| async move {
        let (go_away, builder) =
            (Arc::new(Notify::new()), auto::Builder::new(TokioExecutor::new()));
        let signal = go_away.clone();
        let service = service_fn(move |request| {
            let signal = signal.clone();
            async move { answer(name, request, &signal).await }
        });
        let mut connection =
            std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            _ = &mut connection => {}
            () = go_away.notified(), if speaks == Speaks::Http2 => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    })
    .await
}

async fn worker(
    standin: &Standin,
    origins: &[Origin],
    number: usize,
    next: &Cell<usize>,
    total: usize,
) {
    let (name, host) = (NAMES[number % 3], origins[number % 3].authority());
    let connect = || standin.client_of(&host, [Speaks::Http1, Speaks::Http2][number % 2]);
    let key_of = |name: &str| standin.variable(&name.to_uppercase());
    let (own, wrong) = (key_of(name), key_of(NAMES[usize::from(name == "one")]));
    let mut client = connect().await;
    while next.get() < total {
        let id = next.replace(next.get() + 1);
        let path = ["/reset", "/cut", "/stall", "/goaway", "/misplaced", "/denied"]
            .get(id % 211)
            .unwrap_or(&"/");
        let key = if *path == "/misplaced" { &wrong } else { &own };
        let request =
            key.iter().fold(post(path), |request, key| request.header("authorization", key));
        let outcome = async {
            let (head, content) = client.begin(request, body(id.to_string())).await?.into_parts();
            hyper::Result::Ok((head.status.as_u16(), content.collect().await?.to_bytes()))
        };
        match (*path, outcome.await) {
            ("/reset" | "/cut", Ok((502, _))) | ("/misplaced" | "/denied", Ok((403, _))) => {}
            ("/cut", Err(_)) => client = connect().await,
            ("/" | "/stall" | "/goaway", Ok((200, text))) => {
                let echoed_key =
                    str::from_utf8(&text).unwrap().strip_prefix(&format!("{name} true {id} "));
                assert!(
                    echoed_key.is_some_and(|key| key == "-" || key.trim_matches('*').is_empty()),
                    "{id}: {text:?}"
                );
            }
            (path, outcome) => panic!("request {id} for {name}{path} gave {outcome:?}"),
        }
    }
}

async fn soak(total: usize) {
    let origins = [
        origin("one", Speaks::Http2).await,
        origin("two", Speaks::Http1).await,
        origin("open", Speaks::Http2).await,
    ];
    let [one, two, open] = origins.each_ref().map(Origin::authority);
    let setup = Setup::policy(&format!(
        "{{ allow: ['{open}'], deny: [{{ host: localhost, paths: [/denied] }}], credentials: [
            {{ service: one, env: ONE, from: {{ file: one }}, inject: ['{one}'] }},
            {{ service: two, env: TWO, from: {{ file: two }}, inject: ['{two}'] }}] }}"
    ));
    let rotate = |scratch: &crate::harness::Scratch, version: usize| {
        ["one", "two"].map(|name| scratch.write(name, format!("secret-of-{name}-{version:08}")))
    };
    rotate(&setup.scratch, 0);
    let standin = setup.args(&["--audit", "audit.jsonl"]).start().await;
    let (baseline, next) = (descriptors(&standin), Cell::new(0));

    let mut resting_memory = Vec::new();
    for until in [total / 10, total] {
        let upheaval = async {
            loop {
                rotate(standin.scratch(), next.get());
                standin.signal(Signal::HUP);
                tokio::time::sleep(Duration::from_millis(300)).await;
            }
        };
        tokio::select! {
            _ = join_all((0..WORKERS).map(|number| worker(&standin, &origins, number, &next, until))) => {}
            _ = upheaval => {}
        }
        // A reload drops the pool.
        standin.scratch().run(&["reload"]).await.success();
        descriptors_return_to(&standin, baseline).await;
        resting_memory.push(standin.resident_kib());
    }
    let reloads = standin.metric(r#"standin_policy_reloads_total{result="success"}"#).await;
    println!(
        "{total} requests, {reloads} reloads; resident KiB after a tenth and after all: {resting_memory:?}"
    );
    assert!(resting_memory[1] < resting_memory[0] + (16 << 10));
    let setup = standin.stop().await;
    let audit = BufReader::new(std::fs::File::open(setup.scratch.path("audit.jsonl")).unwrap());
    assert_eq!(
        audit
            .lines()
            .inspect(|line| assert!(!line.as_ref().unwrap().contains("secret-of")))
            .count(),
        total
    );
}

#[tokio::test]
async fn five_thousand_mixed_requests_each_get_their_own_reply_and_line() {
    soak(5000).await;
}

#[tokio::test]
#[ignore = "slow in a debug build: .ci/faults runs it"]
async fn a_million_mixed_requests_each_get_their_own_reply_and_line() {
    soak(1_000_000).await;
}
