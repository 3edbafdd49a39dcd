//! `standin gateway`: tenants that share nothing, come and go with their files, and have bounds.

mod bounds;
mod files;
mod site;

use http::Response;

use self::site::{Site, key};
use crate::harness::{Origin, SECRET, Setup, Speaks, body, eventually, get};

#[tokio::test]
async fn each_tenant_has_its_own_key_placeholder_and_connections() {
    let origin = Origin::start(Speaks::Http2).await;
    let site = Site::start(&origin, &["a", "b"], "--threads 1").await;
    for tenant in ["a", "b", "a"] {
        assert_eq!(site.call(tenant).await.outcome(), (200, ""));
        assert_eq!(
            origin.last().header("authorization"),
            Some(&*format!("Bearer {}", key(tenant)))
        );
    }
    assert_eq!(origin.connections(), 2);

    assert_ne!(site.bearer("a"), site.bearer("b"));
    let borrowed = get("/").header("authorization", site.bearer("a"));
    assert_eq!(site.client("b").await.send(borrowed).await.status, 403);
    assert_eq!(origin.seen().len(), 3);
}

#[tokio::test]
async fn a_mask_cannot_be_used_to_test_a_guess_at_another_tenants_key() {
    let both = || Response::new(body(format!("{} {}", key("a"), key("b"))));
    let origin = Origin::replying(Speaks::Http2, move |_| both()).await;
    let site = Site::start(&origin, &["a", "b"], "").await;
    let got = site.call("a").await;
    assert!(!got.text().contains(&key("a")) && got.text().contains(&key("b")), "{}", got.text());
}

#[tokio::test]
async fn audit_lines_and_metrics_name_the_tenant() {
    let origin = Origin::start(Speaks::Http1).await;
    let site = Site::start(&origin, &["a", "b"], "").await;
    site.call("b").await;
    assert!(site.connect("nobody").await.0.starts_with("HTTP/1.1 407"));
    let lines = eventually("two lines", async || Some(site.audit()).filter(|it| it.len() == 2));
    let (served, strangers): (Vec<_>, Vec<_>) =
        lines.await.into_iter().partition(|line| line["tenant"] == "b");
    assert!(served[0]["client"].as_str().unwrap().ends_with("b.token"));
    assert_eq!(strangers[0]["reason"], "client_token_required");
    assert!(site.scratch.run(&["log", "--requests"]).await.success().contains("Z  b  allow"));
    let series = |tenant| format!(r#"standin_injections_total{{service="api",tenant="{tenant}"}}"#);
    assert_eq!((site.metric(&series("a")).await, site.metric(&series("b")).await), (0, 1));
}

#[tokio::test]
async fn a_connection_cannot_change_its_tenant() {
    let origin = Origin::start(Speaks::Plain).await;
    let site = Site::start(&origin, &["a", "b"], "").await;
    let mut client = site.dial().await.http(Speaks::Plain, &origin.authority()).await;
    for (tenant, expected) in [("a", 200), ("b", 407)] {
        let request = get(&format!("http://{}/", origin.authority()));
        let request = request.header("proxy-authorization", format!("Bearer token-of-{tenant}"));
        assert_eq!(client.send(request).await.status, expected);
    }
}

#[tokio::test]
async fn a_tenants_budget_is_its_own() {
    let usage = r#"{"usage":{"input_tokens":60,"output_tokens":40}}"#;
    let origin = Origin::replying(Speaks::Http2, move |_| Response::new(body(usage))).await;
    let site = Site::start(&origin, &[], "").await;
    let policy =
        "budget: { tokens: 100, per: month }\nallow: [{ host: HOST, llm: { api: anthropic } }]";
    ["a", "b"].iter().for_each(|name| site.tenant(name, policy));
    site.reload().await.success();
    for (tenant, expected) in [("a", 200), ("a", 400), ("b", 200)] {
        let call = crate::harness::post("/v1/messages");
        let got = site.client(tenant).await.send_body(call, r#"{"model":"a"}"#).await;
        assert_eq!(got.status, expected, "{}", got.text());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn serve_on_several_threads_keeps_one_rate_and_one_log() {
    let origin = Origin::start(Speaks::Http2).await;
    let host = origin.authority();
    let policy = format!(
        "allow: [{{ host: '{host}', rate: 20/h }}]
credentials: [{{ service: api, env: API_KEY, inject: ['{host}'] }}]"
    );
    let standin = Setup::policy(&policy).args(&["--threads", "3"]).start().await;
    let call = async |_| {
        let request = get("/").header("authorization", standin.bearer());
        standin.client(&origin).await.send(request).await.status
    };
    let statuses = futures_util::future::join_all((0..30).map(call)).await;
    assert_eq!(statuses.iter().filter(|status| **status == 200).count(), 20);
    assert_eq!(origin.last().header("authorization"), Some(&*format!("Bearer {SECRET}")));
    assert_eq!((origin.connections(), standin.audit(30).await.len()), (3, 30));
    standin.stop().await;
}
