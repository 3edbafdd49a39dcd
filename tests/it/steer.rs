//! Approvals, read-only mode, rates and the time limit.

use serde_json::Value;

use crate::harness::{Origin, SECRET, Setup, Speaks, Standin, eventually, get, post};

/// Waits until exactly `count` requests wait.
pub async fn waiting(standin: &Standin, count: usize) -> Vec<Value> {
    eventually("waiting requests", async || {
        let listed = standin.scratch().run(&["pending", "--json"]).await.success();
        Some(listed.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<_>>())
            .filter(|all| all.len() == count)
    })
    .await
}

/// Gives `words` and the id to standin once a request waits, and gives that request.
pub async fn answer(standin: &Standin, words: &[&str]) -> Value {
    let pending = waiting(standin, 1).await.remove(0);
    standin.scratch().run(&[words, &[pending["id"].as_str().unwrap()]].concat()).await.success();
    pending
}

fn asking_about_writes(origin: &Origin) -> String {
    let host = origin.authority();
    format!(
        "ask: [{{ host: '{host}', methods: [WRITE] }}]\ncredentials: [{{ service: api, env: API_KEY, inject: ['{host}'] }}]"
    )
}

#[tokio::test]
async fn a_request_waits_with_nothing_sent_and_an_approval_covers_only_it() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::policy(&asking_about_writes(&origin)).start().await;
    let mut client = standin.client(&origin).await;
    let write = || post("/merge?private").header("authorization", standin.bearer());
    let person = async {
        waiting(&standin, 1).await;
        assert_eq!(origin.connections(), 0);
        answer(&standin, &["approve"]).await
    };
    let (got, pending) = tokio::join!(client.send_body(write(), vec![b'x'; 5 << 20]), person);
    assert_eq!(
        (got.status, pending["method"].as_str(), pending["path"].as_str()),
        (200, Some("POST"), Some("/merge"))
    );
    assert_eq!(
        (origin.last().body.len(), origin.last().header("authorization")),
        (5 << 20, Some(&*format!("Bearer {SECRET}")))
    );

    let (got, _) = tokio::join!(client.send(write()), answer(&standin, &["reject"]));
    assert_eq!((got.outcome(), origin.seen().len()), ((403, "not_approved"), 1));
}

#[tokio::test]
async fn json_output_carries_the_sandboxs_text_without_letting_a_terminal_obey_it() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::policy(&asking_about_writes(&origin)).start().await;
    let (host, path) = (origin.authority(), "/\u{9b}2J\u{202e}😀");
    let mut raw = standin.inside(&host, "http/1.1").await;
    raw.send(format!("POST {path} HTTP/1.1\r\nHost: {host}\r\n\r\n")).await;
    assert_eq!(waiting(&standin, 1).await[0]["path"], path);
    assert!(standin.scratch().run(&["pending", "--json"]).await.success().is_ascii());
}

#[tokio::test]
async fn with_ask_an_unlisted_host_can_be_approved_for_good() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::policy("allow: [docs.example]").args(&["--ask"]).start().await;
    let mut client = standin.client(&origin).await;
    assert_eq!(
        tokio::join!(client.send(get("/")), answer(&standin, &["approve", "--host"])).0.status,
        200
    );
    assert_eq!(client.send(post("/other")).await.status, 200);
}

#[tokio::test]
async fn a_request_whose_client_left_is_dropped() {
    let origin = Origin::start(Speaks::Http1).await;
    let (standin, host) =
        (Setup::policy(&asking_about_writes(&origin)).start().await, origin.authority());
    let mut raw = standin.inside(&host, "http/1.1").await;
    raw.send(format!(
        "POST / HTTP/1.1\r\nHost: {host}\r\nContent-Length: 100000\r\n\r\n{}",
        "x".repeat(100_000)
    ))
    .await;
    let id = waiting(&standin, 1).await[0]["id"].as_str().unwrap().to_owned();
    drop(raw);
    waiting(&standin, 0).await;
    standin.scratch().run(&["approve", &id]).await.failure(1);
    assert_eq!(
        (standin.audit(1).await[0]["reason"].as_str(), origin.connections()),
        (Some("abandoned"), 0)
    );
}

#[tokio::test]
async fn an_approval_does_not_outrank_a_deny_that_came_while_it_waited() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = Setup::policy(&asking_about_writes(&origin)).start().await;
    let mut client = standin.client(&origin).await;
    let person = async {
        waiting(&standin, 1).await;
        standin.reload("deny: [localhost]").await.success();
        answer(&standin, &["approve"]).await
    };
    assert_eq!(tokio::join!(client.send(post("/")), person).0.outcome(), (403, "denied_by_rule"));
}

#[tokio::test]
async fn read_only_passes_a_model_call_and_refuses_other_writes_and_tunnels() {
    let origin = Origin::start(Speaks::Http2).await;
    let corporate = crate::harness::Corporate::before(&origin).await;
    let setup =
        Setup::policy("include: [openai]\nallow: [{ host: 'db.example:5432', tunnel: true }]")
            .env("OPENAI_API_KEY", SECRET);
    let standin = setup.args(&["--read-only", "--upstream-proxy", &corporate.url()]).start().await;
    let mut client = standin.client_of("api.openai.com:443", Speaks::Http1).await;
    for (request, expected) in [
        (post("/v1/responses"), (200, "")),
        (get("/v1/files"), (200, "")),
        (post("/v1/files"), (403, "read_only")),
    ] {
        assert_eq!(client.send(request).await.outcome(), expected);
    }
    let tunnel = standin
        .client_of("x", Speaks::Plain)
        .await
        .send(get("db.example:5432").method("CONNECT"))
        .await;
    assert_eq!(tunnel.outcome(), (403, "read_only"));
}

#[tokio::test]
async fn a_rate_allows_its_count_at_once_and_is_not_reset_by_a_reload() {
    let origin = Origin::start(Speaks::Http1).await;
    let policy = format!(
        "allow: ['{0}', {{ host: '{0}', methods: [POST], rate: 3/h }}]",
        origin.authority()
    );
    let standin = Setup::policy(&policy).start().await;
    let mut client = standin.client(&origin).await;
    for _ in 0..3 {
        assert_eq!(client.send(post("/")).await.status, 200);
    }
    standin.reload(&policy).await.success();
    let got = client.send(post("/")).await;
    assert_eq!(got.outcome(), (429, "rate_limited"));
    assert!((3000..=3600).contains(&got.header("retry-after").unwrap().parse::<u32>().unwrap()));
    assert_eq!((client.send(get("/")).await.status, origin.seen().len()), (200, 4));
}

#[tokio::test]
async fn after_the_ttl_everything_is_refused_and_tunnels_close() {
    let origin = Origin::start(Speaks::Plain).await;
    let host = origin.authority();
    let standin = Setup::policy(&format!("allow: [{{ host: '{host}', tunnel: true }}]"))
        .args(&["--ttl", "5s"])
        .start()
        .await;
    assert_eq!(standin.connected(&host).await.rest().await, "");
    let got =
        standin.client_of(&host, Speaks::Plain).await.send(get(&format!("http://{host}/"))).await;
    assert_eq!((got.outcome(), standin.admin("/readyz").await.status), ((403, "expired"), 503));
    assert_eq!(standin.audit(2).await[0]["reason"], "expired");
}
