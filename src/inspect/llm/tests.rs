use proptest::prelude::*;
use serde_json::json;

use super::{usage_chunk::Remover, *};
use crate::http::pipeline::Stage;

const CHAT: &str = "/v1/chat/completions";
const GEMINI: &str = "/v1beta/models/gem-1:generateContent";
const BEDROCK: &str = "/model/us.nova%3A0/converse";

fn read_with(path: &str, headers: &[(&str, &str)], body: &[u8]) -> Option<Call> {
    let request = headers.iter().fold(http::Request::post(path), |it, (a, b)| it.header(*a, *b));
    let head = request.body(()).unwrap().into_parts().0;
    let body = BodyStart { bytes: body.to_vec().into(), is_whole: true, declared: None };
    read(&Request { head, tls: true, is_websocket: false }, &body).ok()
}

fn call(path: &str, body: &str) -> Call {
    read_with(path, &[], body.as_bytes()).unwrap_or_else(|| panic!("{path} {body} is refused"))
}

#[test]
fn every_model_that_could_answer_is_named() {
    for (path, body, expected) in [
        ("/v1/messages", r#"{"\u006dodel":"\u0061"}"#, "a"),
        ("/v1/messages", r#"{"fallbacks":[{"model":"b"}],"model":"a"}"#, "a b"),
        (
            "/v1/messages",
            r#"{"model":"a","tools":[{"type":"advisor_20260301","model":"b"}]}"#,
            "a b",
        ),
        ("/v1/messages/batches", r#"{"requests":[{"params":{"model":"a"}}]}"#, "a"),
        (CHAT, r#"{"model":"a","models":["b","c"],"fallbacks":["d"]}"#, "a b c d"),
        (CHAT, r#"{"model":"a","metadata":{"model":"b"},"messages":[{"model":"c"}]}"#, "a"),
        ("/openai/deployments/a/chat/completions", r#"{"model":"b"}"#, "a b"),
        (GEMINI, r#"{"model":"models/gem-2"}"#, "gem-1 gem-2"),
        (BEDROCK, "{}", "us.nova:0"),
    ] {
        let call = call(path, body);
        assert_eq!((call.models.join(" ").as_str(), call.hides_model), (expected, None), "{body}");
    }
    for (path, body) in [
        ("/v1/responses", r#"{"prompt":{"id":"p"}}"#),
        ("/v1/messages", r#"{"model":"a","fallbacks":"default"}"#),
        (CHAT, r#"{"models":["a"]}"#),
        ("/v1/batches", r#"{"model":"a","input_file_id":"f"}"#),
        ("/v1/threads/t/messages", r#"{"model":"a"}"#),
    ] {
        assert!(call(path, body).model_names().is_err(), "{path} {body}");
    }
}

#[test]
fn the_providers_tools_are_named_and_those_that_reach_out_are_known() {
    let url = "https://elsewhere.example/";
    let tool = |tool| json!({ "tools": [tool] });
    let block = |block| json!({ "messages": [{ "content": [block] }] });
    let image = json!({ "type": "image", "source": { "type": "url", "url": url } });
    let reaching_out = [
        (tool(json!({ "type": "web_fetch_20250910", "name": "web_fetch" })), "web_fetch_20250910"),
        (tool(json!({ "type": "mcp", "server_url": url })), "mcp"),
        (tool(json!({ "type": "web_search" })), "web_search"),
        (tool(json!({ "type": "web_search", "externalWebAccess": false })), "web_search"),
        (tool(json!({ "type": "web_search_2025_08_26" })), "web_search_2025_08_26"),
        (tool(json!({ "type": "openrouter:web_fetch" })), "openrouter:web_fetch"),
        (tool(json!({ "type": "not_yet_invented" })), "not_yet_invented"),
        (tool(json!({ "type": "shell", "environment": { "type": "container_auto" } })), "shell"),
        (tool(json!({ "type": "code_interpreter", "container": "c1" })), "code_interpreter"),
        (tool(json!({ "type": "namespace", "tools": [{ "type": "mcp" }] })), "mcp"),
        (tool(json!({ "type": "function", "urlContext": {} })), "url_context"),
        (tool(json!({ "urlContext": {} })), "url_context"),
        (json!({ "tools": { "url_context": {} } }), "url_context"),
        (json!({ "TOOLſ": [{ "type": "mcp" }] }), "mcp"),
        (json!({ "toolConfig": { "tools": [{ "systemTool": { "name": "a" } }] } }), "system_tool"),
        (json!({ "input": [{ "type": "additional_tools", "tools": [{ "type": "mcp" }] }] }), "mcp"),
        (json!({ "mcp_servers": [{ "type": "url", "url": url }] }), "mcp_servers"),
        (json!({ "web_search_options": {} }), "web_search"),
        (json!({ "plugins": [{ "id": "web" }] }), "web"),
        (json!({ "model": "a:online" }), "online"),
        (json!({ "prompt": { "id": "p" } }), "prompt"),
        (block(image.clone()), "url_input"),
        (block(json!({ "type": "tool_result", "content": [image] })), "url_input"),
        (block(json!({ "type": "image", "url": url })), "url_input"),
        (block(json!({ "image_url": { "url": url, "type": "a_result" } })), "url_input"),
        (block(json!({ "file": { "file_data": url } })), "url_input"),
        (
            block(json!({ "image": { "source": { "s3Location": { "uri": "s3://a" } } } })),
            "url_input",
        ),
        (json!({ "input": [{ "content": [{ "file_url": url }] }] }), "url_input"),
        (json!({ "contents": [{ "parts": [{ "file_data": { "file_uri": url } }] }] }), "url_input"),
    ];
    let contained = [
        (tool(json!({ "type": "web_search_20250305" })), "web_search_20250305"),
        (tool(json!({ "type": "web_search", "external_web_access": false })), "web_search"),
        (tool(json!({ "type": "code_execution_20250825" })), "code_execution_20250825"),
        (tool(json!({ "googleSearch": {} })), "google_search"),
        (tool(json!({ "name": "web_fetch", "input_schema": { "tools": ["a"] } })), ""),
        (tool(json!({ "type": "function", "parameters": { "urlContext": {} } })), ""),
        (tool(json!({ "type": "text_editor_20250728" })), ""),
        (tool(json!({ "functionDeclarations": [{ "name": "a" }] })), ""),
        (json!({ "tools": [], "mcp_servers": [], "web_search_options": null }), ""),
        (block(json!({ "type": "text", "text": url, "citations": [{ "url": url }] })), ""),
        (block(json!({ "type": "tool_use", "input": { "image_url": url } })), ""),
        (block(json!({ "content": [{ "type": "web_search_result", "url": url }] })), ""),
        (block(json!({ "image_url": { "url": "data:image/png;base64,AA" } })), ""),
        (block(json!({ "functionResponse": { "response": { "url": url } } })), ""),
    ];
    for (cases, reaches_out) in [(&reaching_out[..], true), (&contained[..], false)] {
        for (body, expected) in cases {
            let tools = call(CHAT, &body.to_string()).tools;
            let found = (tools.all.join(" "), tools.reaching_out.is_some());
            assert_eq!(found, (expected.to_string(), reaches_out), "{body}");
        }
    }
}

#[test]
fn what_a_provider_could_read_another_way_is_refused() {
    let keys: Vec<_> = (0..129).map(|n| format!("\"k{n}\":1")).collect();
    let models: Vec<_> = (0..33).map(|n| format!("m{n}")).collect();
    for body in [
        r#"{"model":"a","model":"b"}"#,
        r#"{"model":"a","Model":"b"}"#,
        r#"{"MODEL":"b"}"#,
        r#"{"model":["b"]}"#,
        r#"{"model":"a*"}"#,
        r#"{"model":"a\u0000"}"#,
        r#"{"mcp_servers":[],"mcpServers":[{}]}"#,
        r#"{"tools":[{"type":"function","type":"mcp"}]}"#,
        r#"{"tools":[{"name":"a","Type":"mcp"}]}"#,
        r#"{"stream":"true"}"#,
        r#"{"n":"100"}"#,
        r#"{"model":"a"}{"model":"b"}"#,
        r#"[{"model":"a"}]"#,
        "\u{feff}{}",
        &format!("{{{}}}", keys.join(",")),
        &json!({ "models": models }).to_string(),
        &format!("{}1{}", r#"{"a":"#.repeat(200), "}".repeat(200)),
    ] {
        assert!(read_with(CHAT, &[], body.as_bytes()).is_none(), "{body:.80}");
    }
    for header in [
        ("content-encoding", "gzip"),
        ("content-encoding", "compress"),
        ("content-type", "application/json; charset=utf-7"),
        ("content-type", "application/x-www-form-urlencoded"),
        ("content-type", "multipart/form-data; boundary=a"),
        ("x-original-url", "/v1/batches"),
    ] {
        assert!(read_with(CHAT, &[header], br#"{"a":"&model=b&"}"#).is_none(), "{header:?}");
    }
    for path in ["/v1/files/../messages", "/v1/messages;/files", "/v1//messages"] {
        assert!(read_with(path, &[], b"{}").is_none(), "{path}");
    }
}

#[test]
fn only_the_endpoints_own_limit_lowers_the_most_that_a_call_could_use() {
    for (path, body, output) in [
        ("/v1/messages", r#"{"max_tokens":50}"#, 50),
        (CHAT, r#"{"max_tokens":50,"max_completion_tokens":70,"n":3}"#, 210),
        (CHAT, r#"{"max_output_tokens":1}"#, 128 << 10),
        (CHAT, r#"{"max_tokens":-1}"#, 128 << 10),
        (GEMINI, r#"{"generationConfig":{"maxOutputTokens":9,"candidateCount":2}}"#, 18),
        (GEMINI, r#"{"maxOutputTokens":9}"#, 128 << 10),
        (BEDROCK, r#"{"inferenceConfig":{"maxTokens":9}}"#, 9),
        ("/v1/embeddings", "{}", 0),
    ] {
        assert_eq!(call(path, body).size.most().output, output, "{body}");
    }
    let input = |body| call("/v1/responses", body).size.most().input;
    assert_eq!(input(r#"{"input":"hi"}"#), 14 + 4096);
    assert!(input(r#"{"previous_response_id":"r"}"#) > 1_000_000);
    assert!(input(r#"{"input":[{"content":[{"file_id":"f"}]}]}"#) > 1_000_000);
}

#[test]
fn a_streamed_chat_is_made_to_ask_for_its_usage() {
    let sent = |path, body| {
        let body = usage_chunk::request_it(&call(path, body), &mut HeaderMap::new())?;
        Some(serde_json::from_slice::<serde_json::Value>(&body).unwrap())
    };
    let asking = json!({ "stream": true, "stream_options": { "include_usage": true, "a": 1 } });
    let off = r#"{"stream":true,"stream_options":{"include_usage":false,"a":1}}"#;
    assert_eq!(sent(CHAT, off), Some(asking));
    assert!(sent(CHAT, r#"{"stream":true,"streamOptions":{"include_usage":true}}"#).is_some());
    assert_eq!(sent(CHAT, r#"{"stream":true,"stream_options":{"include_usage":true}}"#), None);
    assert_eq!(sent(CHAT, r#"{"stream":false}"#), None);
    assert_eq!(sent("/v1/messages", r#"{"stream":true}"#), None);
}

proptest! {
    #[test]
    fn only_the_report_is_removed_wherever_the_stream_is_cut(
        text in "[a-z ]{0,40}",
        is_long: bool,
        step in 1..300_usize,
        end in "\r?\n",
    ) {
        let event = |data: serde_json::Value| format!("data: {data}{end}{end}");
        let text = text.repeat(if is_long { 900 } else { 1 });
        let before = event(json!({ "choices": [], "usage": null }))
            + &event(json!({ "choices": [{ "delta": { "content": text } }], "usage": {} }));
        let report = event(json!({ "choices": [], "usage": { "total_tokens": 1 } }));
        let (mut remover, mut passed) = (Remover::default(), Vec::new());
        for piece in format!("{before}{report}data: [DONE]").as_bytes().chunks(step) {
            passed.extend(remover.push(piece.to_vec().into()).unwrap());
        }
        passed.extend(remover.finish().unwrap());
        prop_assert_eq!(String::from_utf8(passed).unwrap(), before + "data: [DONE]");
    }

    #[test]
    fn a_tool_is_found_however_its_key_is_spelt_and_whatever_text_is_beside_it(
        key in "[mM]_?[cC][pP][_-]?[sSſ][eE]rver[sS]",
        text: String,
    ) {
        let body = json!({ "model": "a", "messages": [{ "content": text }], key: [{}] });
        let call = call("/v1/messages", &body.to_string());
        prop_assert_eq!(call.tools.all, ["mcp_servers"]);
        prop_assert_eq!(call.models, ["a"]);
    }
}
