//! `models` and `tools`.

use async_compression::tokio::bufread::{GzipEncoder, ZstdEncoder};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::*;
use crate::harness::{data, fed_body, get};

const NO_MODEL: (u16, &str) = (400, "model_not_allowed");
const NO_TOOL: (u16, &str) = (400, "tool_not_allowed");
const NO_OPUS: &str = "models: { allow: ['*'], deny: ['*opus*'] }";

async fn all_of(mut encoder: impl AsyncRead + Unpin) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoder.read_to_end(&mut bytes).await.unwrap();
    bytes
}

#[tokio::test]
async fn a_refused_model_is_reached_by_no_route() {
    let origin = provider().await;
    let standin = start(&origin, NO_OPUS, "").await;
    for (path, call, expected) in [
        (MESSAGES, json!({ "model": "claude-OPUS-4" }), NO_MODEL),
        (MESSAGES, json!({ "model": "a", "fallbacks": [{ "model": "opus" }] }), NO_MODEL),
        (CHAT, json!({ "model": "a", "models": ["opus"] }), NO_MODEL),
        (
            "/v1/messages/batches",
            json!({ "requests": [{ "params": { "model": "opus" } }] }),
            NO_MODEL,
        ),
        ("/v1beta/models/%6Fpus:generateContent", json!({}), NO_MODEL),
        ("/model/us.opus-v1%3A0/converse", json!({}), NO_MODEL),
        ("/v1/batches", json!({ "input_file_id": "f" }), UNCERTAIN),
        (MESSAGES, json!({ "model": "a", "Model": "opus" }), UNCERTAIN),
        ("/v1/responses", json!({ "prompt": { "id": "p" } }), UNCERTAIN),
    ] {
        assert_eq!(send(&standin, &origin, path, &call).await.outcome(), expected, "{path} {call}");
    }
    let upgrade =
        get("/v1/responses").header("connection", "upgrade").header("upgrade", "websocket");
    assert_eq!(standin.client(&origin).await.send(upgrade).await.status, 426);
    assert_eq!(origin.connections(), 0);
    let line = standin.audit(1).await.remove(0);
    assert_eq!(line["model"], "claude-OPUS-4");
    assert!(line["fix"].as_str().unwrap().contains("under `llm.models.allow`"), "{line}");

    assert_eq!(send(&standin, &origin, MESSAGES, &prompt()).await.outcome(), PASSED);
    assert_eq!(standin.client(&origin).await.send(get("/v1/models")).await.outcome(), PASSED);
}

#[tokio::test]
async fn a_compressed_request_is_judged_and_sent_as_it_came() {
    let origin = provider().await;
    let standin = start(&origin, NO_OPUS, "").await;
    let huge = format!("a{}", " ".repeat(33 << 20));
    for (model, expected) in [("opus", NO_MODEL), (&huge, UNCERTAIN), ("small", PASSED)] {
        let call = format!(r#"{{"model":"{model}"}}"#);
        let mut coded = vec![("zstd", all_of(ZstdEncoder::new(call.as_bytes())).await)];
        if expected != UNCERTAIN {
            coded.push(("gzip", all_of(GzipEncoder::new(call.as_bytes())).await));
        }
        for (coding, coded) in coded {
            let request = post(MESSAGES).header("content-encoding", coding);
            let got = standin.client(&origin).await.send_body(request, coded.clone()).await;
            assert_eq!(got.outcome(), expected, "{coding}");
            assert_eq!(origin.seen().last().is_some_and(|it| it.body == coded), expected == PASSED);
        }
    }
}

#[tokio::test]
async fn only_listed_tools_of_the_providers_pass_and_the_clients_own_are_not_judged() {
    let origin = provider().await;
    let standin =
        start(&origin, "tools: { allow: ['code_execution*', urlContext, mcp] }", "").await;
    for (tool, expected) in [
        (json!({ "type": "web_fetch_20250910" }), NO_TOOL),
        (json!({ "type": "web_search_20250305" }), NO_TOOL),
        (json!({ "type": "code_execution_20250825" }), PASSED),
        (json!({ "type": "mcp_toolset" }), PASSED),
        (json!({ "url_context": {} }), PASSED),
        (json!({ "name": "web_fetch", "input_schema": {} }), PASSED),
    ] {
        let call = json!({ "model": "a", "tools": [tool] });
        assert_eq!(send(&standin, &origin, MESSAGES, &call).await.outcome(), expected, "{call}");
    }
    assert_eq!(standin.audit(1).await[0]["tool"], "web_fetch_20250910");

    let standin = start(&origin, "tools: { allow: [] }", "").await;
    let call = json!({ "model": "a", "tools": [{ "googleSearch": {} }] });
    assert_eq!(send(&standin, &origin, MESSAGES, &call).await.outcome(), NO_TOOL);
    assert_eq!(send(&standin, &origin, MESSAGES, &prompt()).await.outcome(), PASSED);
}

#[tokio::test]
async fn a_person_who_is_asked_sees_the_model() {
    let origin = provider().await;
    let standin = start(&origin, "models: { allow: ['*'], ask: [small] }", "").await;
    let approve = async {
        let listed = crate::harness::eventually("the question", async || {
            let listed = standin.scratch().run(&["pending", "--json"]).await.stdout;
            serde_json::from_str::<Value>(listed.lines().next()?).ok()
        });
        let listed = listed.await;
        assert!(listed.to_string().contains("small") && origin.seen().is_empty(), "{listed}");
        let id = listed["id"].to_string();
        standin.scratch().run(&["approve", id.trim_matches('"')]).await.success();
    };
    let call = prompt();
    let (got, ()) = tokio::join!(send(&standin, &origin, MESSAGES, &call), approve);
    assert_eq!(got.outcome(), PASSED);
}

#[tokio::test]
async fn counting_alone_neither_holds_nor_parses_a_request() {
    let origin = Origin::streaming(Speaks::Http2, async |_| Response::new(body("early"))).await;
    let host = origin.authority();
    let entry = format!("{{ host: '{host}', methods: [POST], llm: {{ api: openai }} }}");
    let standin = Setup::policy(&format!("allow: ['{host}', {entry}]")).start().await;
    let (feed, content) = fed_body();
    feed.send(data("{ neither JSON nor whole")).await.unwrap();
    let mut client = standin.client_of(&host, Speaks::Http2).await;
    let request =
        post(CHAT).header("content-type", "application/json").header("content-length", 999);
    assert_eq!(client.begin(request, content).await.unwrap().status(), 200);
}
