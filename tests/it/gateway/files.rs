//! Tenants follow their files, and can name nothing that is not theirs.

use super::site::{INJECTING, Site, key};
use crate::harness::{Origin, SECRET, Scratch, Speaks, eventually, get};

#[tokio::test]
async fn tenants_come_change_and_go_and_no_other_is_touched() {
    let origin = Origin::start(Speaks::Http2).await;
    let site = Site::start(&origin, &["a", "other"], "--threads 1").await;
    let (mut open, mut other) = (site.client("a").await, site.client("other").await);
    assert_eq!(other.send(get("/")).await.status, 200);

    site.tenant("a", "allow: [HOST]\ndeny: [{ host: HOST, paths: [/private] }]");
    site.said("tenant a: reloaded").await;
    assert_eq!(open.send(get("/private")).await.outcome(), (403, "denied_by_rule"));

    site.tenant("a", "alow: [HOST]");
    site.said("tenant a: its last policy stays in force").await;
    assert!(site.reload().await.stderr.contains("a.yaml:3"));
    assert_eq!(open.send(get("/private")).await.status, 403);

    site.tenant("new", "allow: [a.test]");
    site.said("tenant new: added").await;
    assert!(site.connect("new").await.0.contains("host_not_allowed"));
    site.said("for every tenant, or add the host under allow in new.yaml").await;
    site.tenant("broken", "alow: [HOST]");
    let told = site.reload().await.failure(2);
    assert!(told.contains("tenant broken: it is not served") && !told.contains("old policy"));

    let (_, mut waiting) = site.connect("a").await;
    std::fs::remove_file(site.scratch.path("tenants/a.yaml")).unwrap();
    assert_eq!(waiting.rest().await, "");
    assert!(site.connect("a").await.0.starts_with("HTTP/1.1 407"));
    site.said("tenant a: removed").await;
    assert!(!site.scratch.path("share/a").exists());

    assert_eq!((other.send(get("/")).await.status, origin.connections()), (200, 1));
    let reloads = r#"standin_policy_reloads_total{result="success",tenant="other"}"#;
    assert_eq!(site.metric(reloads).await, 0);
}

#[tokio::test]
async fn a_key_is_awaited_and_followed_and_never_taken_from_the_gateways_own_variables() {
    let origin = Origin::start(Speaks::Http2).await;
    let site = Site::start(&origin, &[], "").await;
    site.tenant("a", INJECTING);
    assert!(site.reload().await.stderr.contains("keys/a/API_KEY"));
    assert!(site.connect("a").await.0.starts_with("HTTP/1.1 407"));

    site.scratch.write("keys/a/API_KEY", format!("\u{feff}{}\r\n", key("first")));
    site.said("tenant a: added").await;
    let is_sent = async |name| {
        site.call("a").await;
        (origin.last().header("authorization")? == format!("Bearer {}", key(name))).then_some(())
    };
    is_sent("first").await.unwrap();
    site.scratch.write("keys/a/API_KEY", key("second"));
    eventually("the new key", async || is_sent("second").await).await;
}

#[tokio::test]
async fn a_tenant_can_name_nothing_of_anothers_and_nothing_that_needs_one_process() {
    let origin = Origin::start(Speaks::Http2).await;
    let site = Site::start(&origin, &["b"], "").await;
    let with =
        |more| format!("credentials: [{{ service: api, env: API_KEY, inject: [HOST], {more} }}]");
    let oauth = "oauth: { token_url: 'https://a.test/t', client_id: a, grant: refresh_token }";
    for (policy, expected) in [
        (with("from: { file: ../keys/b/API_KEY }"), "only from its own folder"),
        (with("from: { file: ../keys/a/../b/API_KEY }"), "only from its own folder"),
        (with("from: { command: [env] }"), "only from its own folder"),
        (with("from: { keyring: { service: a, account: b } }"), "only from its own folder"),
        (with("from: { env: API_KEY }"), "has no secret"),
        (with(oauth), "keeps its state in one process"),
        (with("login: { token_url: 'https://a.test/t' }"), "keeps its state in one process"),
        ("ask: [HOST]".into(), "nobody to ask"),
        ("allow: [{ host: HOST, mcp: { ask: ['*'] } }]".into(), "nobody to ask"),
        ("allow: ['${HOME}.test']".into(), "which is not set"),
        ("include: [b.yaml]".into(), "a tenant can include only"),
        ("include: [../keys/b/API_KEY]".into(), "a tenant can include only"),
        ("include: [packages]".into(), "the gateway's own settings"),
    ] {
        site.tenant("a", &policy);
        let said = site.reload().await.stderr;
        assert!(said.contains(expected), "{policy}: {said}");
        assert!(site.connect("a").await.0.starts_with("HTTP/1.1 407"), "{policy}");
    }
    let log = site.scratch.read("log");
    assert!(!log.contains(SECRET) && !log.contains(&key("b")));
    assert_eq!(site.call("b").await.status, 200);
}

#[tokio::test]
async fn a_tenant_can_include_a_part_and_name_a_file_of_its_own() {
    let origin = Origin::start(Speaks::Http2).await;
    let site = Site::start(&origin, &[], "").await;
    site.scratch.write("keys/a/key.txt", key("a"));
    site.scratch.write("tenants/_common.yaml", "deny: [{ host: '**', paths: [/private] }]");
    let source = "from: { file: ../keys/a/key.txt }";
    let credential = format!("{{ service: api, env: API_KEY, inject: [HOST], {source} }}");
    site.tenant("a", &format!("include: [_common.yaml]\ncredentials: [{credential}]"));
    site.reload().await.success();
    assert_eq!(site.call("a").await.status, 200);
    assert_eq!(site.client("a").await.send(get("/private")).await.status, 403);
}

#[tokio::test]
async fn a_mistake_in_an_option_for_every_tenant_stops_the_start() {
    let scratch = Scratch::new();
    scratch.write("tenants/README", "");
    for (option, value) in [("--policy", "nope"), ("--allow", "https://a.test")] {
        let ran = scratch.run(&["gateway", "--tenants", "tenants", option, value]).await;
        assert!(ran.failure(2).contains(option));
    }
}
