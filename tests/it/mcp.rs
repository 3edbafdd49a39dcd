//! Rules on MCP tools.

use http::Response;
use serde_json::{Value, json};

use crate::{
    harness::{Got, Origin, Ran, SECRET, Setup, Speaks, body, data, eventually, get, post},
    steer::answer,
    streaming::{Puppet, next_data},
};

fn cloud(host: &str) -> Setup {
    Setup::policy(&format!(
        "allow: [{{ host: '{host}', mcp: {{ allow: ['list_*', '*_disk'], ask: [create_sandbox], deny: ['delete_*'] }} }}]
credentials: [{{ service: cloud, env: API_KEY, inject: [{{ host: '{host}', insecure_http: true }}] }}]"
    ))
}

fn call(id: Value, tool: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": { "name": tool, "arguments": { "a": "private" } } })
}

const LIST: &str = r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#;
const ALL: &str = r#"{"id":1,"result":{"tools":[{"name":"list_vms","z":1.50,"a":2},{"name":"delete_disk"},{"name":"create_sandbox"},{"name":"reboot"}]}}"#;
const SHOWN: &str =
    r#"{"id":1,"result":{"tools":[{"name":"list_vms","z":1.50,"a":2},{"name":"create_sandbox"}]}}"#;

#[tokio::test]
async fn a_refused_call_is_a_json_rpc_error_and_the_audit_names_only_the_tool() {
    let origin = Origin::start(Speaks::Http2).await;
    let standin = cloud(&origin.authority()).start().await;
    let mut client = standin.client(&origin).await;
    let allowed = format!(" {} ", call(json!(1), "list_vms"));
    assert_eq!(client.send_body(post("/mcp"), allowed.clone()).await.text(), "ok");
    assert_eq!(origin.last().body, allowed);

    let parsed = |got: &Got| serde_json::from_slice::<Value>(&got.body).unwrap();
    let got = client.send_body(post("/mcp"), call(json!("x"), "delete_disk").to_string()).await;
    assert_eq!((got.outcome(), &parsed(&got)["id"]), ((200, "tool_not_allowed"), &json!("x")));
    assert_eq!(
        parsed(&got)["error"]["message"],
        "standin: the tool \"delete_disk\" is not allowed (tool_not_allowed)"
    );
    let batch = json!([call(json!(1), "list_vms"), call(json!(2), "reboot")]);
    let got = client.send_body(post("/mcp"), batch.to_string()).await;
    assert!(parsed(&got)[0]["error"].is_object() && parsed(&got)[1]["id"] == 2);
    let (got, _) = tokio::join!(
        client.send_body(post("/mcp"), call(json!(3), "create_sandbox").to_string()),
        answer(&standin, &["reject"])
    );
    assert_eq!((got.outcome(), &parsed(&got)["id"]), ((200, "not_approved"), &json!(3)));

    assert_eq!(origin.seen().len(), 1);
    let audit = standin.audit(4).await;
    assert_eq!(
        audit.iter().map(|line| &line["tool"]).collect::<Vec<_>>(),
        ["list_vms", "delete_disk", "list_vms, reboot", "create_sandbox"]
    );
    assert!(audit[1]["decision"] == "deny" && !json!(audit).to_string().contains("private"));
}

#[tokio::test]
async fn a_request_that_cannot_be_judged_is_refused() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = cloud(&origin.authority()).start().await;
    let allowed = call(json!(1), "list_vms").to_string();
    for (request, content) in [
        (post("/mcp"), format!("{}{allowed}", " ".repeat(4 << 20))),
        (post("/mcp").header("content-encoding", "gzip"), allowed.clone()),
        (post("/mcp"), allowed.replace(r#""name""#, r#""name":"reboot","name""#)),
        (get("/mcp").header("connection", "upgrade").header("upgrade", "websocket"), String::new()),
    ] {
        assert_eq!(
            standin.client(&origin).await.send_body(request, content).await.outcome(),
            (403, "ambiguous_request")
        );
    }
    assert_eq!(origin.connections(), 0);
}

#[tokio::test]
async fn refused_tools_are_hidden_from_json_and_event_stream_listings() {
    let origin = Origin::replying(Speaks::Http1, |_| {
        Response::builder().header("content-type", "application/json").body(body(ALL)).unwrap()
    })
    .await;
    let standin = cloud(&origin.authority()).start().await;
    assert_eq!(standin.client(&origin).await.send_body(post("/mcp"), LIST).await.text(), SHOWN);

    let puppet = Puppet::start(Speaks::Http2, &[("content-type", "text/event-stream")]).await;
    let standin = cloud(&puppet.origin.authority()).start().await;
    let mut events = standin
        .client(&puppet.origin)
        .await
        .begin(post("/mcp"), body(LIST))
        .await
        .unwrap()
        .into_body();
    let (_, feed) = puppet.next().await;
    feed.send(data(": ping\r\n\r\n")).await.unwrap();
    assert_eq!(next_data(&mut events).await, ": ping\r\n\r\n");
    let (start, end) = ALL.split_at(8);
    for piece in ["event: message\r\nid: 7\r\ndata: ", start, "\r\ndata: ", end, "\r\n\r\n"] {
        feed.send(data(piece)).await.unwrap();
    }
    assert_eq!(next_data(&mut events).await, format!("event: message\nid: 7\ndata: {SHOWN}\n\n"));
}

#[tokio::test]
#[ignore = "needs the Python MCP SDK: .ci/secrets runs it"]
async fn the_python_sdk_lists_and_waits_for_a_person_without_holding_the_key() {
    let program = |name| format!("{}/tests/python/{name}", env!("CARGO_MANIFEST_DIR"));
    for replies in ["json", "events"] {
        let host = crate::harness::Scratch::new();
        let mut server = host.command("python3");
        let _server = server
            .args([&program("mcp_cloud.py"), replies])
            .env("CLOUD_KEY", SECRET)
            .spawn()
            .unwrap();
        let port = eventually("the server", async || {
            std::fs::read_to_string(host.path("port")).ok()?.parse::<u16>().ok()
        })
        .await;
        let standin = cloud(&format!("127.0.0.1:{port}")).start().await;

        let script = format!("python3 '{}' http://127.0.0.1:{port}/mcp", program("mcp_agent.py"));
        let person = async {
            crate::steer::waiting(&standin, 1).await;
            assert_eq!(host.read("calls"), "list_sandboxes\n");
            answer(&standin, &["approve"]).await
        };
        let (ran, pending): (Ran, _) = tokio::join!(standin.sandbox(&script), person);
        let expected = "tools: create_sandbox list_sandboxes\nlist_sandboxes: none, for "
            .to_owned()
            + &"*".repeat(SECRET.len())
            + "\ndelete_sandbox: standin: the tool \"delete_sandbox\" is not allowed (tool_not_allowed)\ncreate_sandbox: created\n";
        assert_eq!(ran.success(), expected);
        assert_eq!(
            (pending["tool"].as_str(), &*host.read("calls")),
            (Some("create_sandbox"), "list_sandboxes\ncreate_sandbox\n")
        );
    }
}

#[tokio::test]
async fn a_body_that_is_held_back_past_a_reload_is_judged_by_the_new_policy() {
    let origin = Origin::start(Speaks::Http1).await;
    let (host, message) = (origin.authority(), call(json!(1), "list_vms").to_string());
    let standin = cloud(&host).start().await;
    let mut client = standin.inside(&host, "http/1.1").await;
    let length = message.len();
    let head = format!("POST / HTTP/1.1\r\nHost: {host}\r\nContent-Length: {length}\r\n");
    client.send(format!("{head}Expect: 100-continue\r\n\r\n")).await;
    assert!(client.head().await.starts_with("HTTP/1.1 100"));

    standin.reload("allow: []").await.success();
    client.send(message).await;
    assert!(client.head().await.contains("host_not_allowed"));
    assert_eq!(origin.connections(), 0);
}

#[tokio::test]
async fn a_call_that_its_client_cancels_can_no_longer_be_approved() {
    let origin = Origin::start(Speaks::Http1).await;
    let standin = cloud(&origin.authority()).start().await;
    let send = async |session: &str, message: Value| {
        let request = post("/mcp").header("mcp-session-id", session);
        standin.client(&origin).await.send_body(request, message.to_string()).await
    };
    let cancel = |id| json!({ "method": "notifications/cancelled", "params": { "requestId": id } });
    let client = async {
        crate::steer::waiting(&standin, 1).await;
        send("other", cancel(7)).await;
        send("own", cancel(8)).await;
        crate::steer::waiting(&standin, 1).await;
        send("own", cancel(7)).await
    };
    let (got, cancelled) = tokio::join!(send("own", call(json!(7), "create_sandbox")), client);
    assert_eq!((got.outcome(), cancelled.status), ((200, "not_approved"), 200));
    assert!(got.text().contains("its client cancelled it"));
    assert_eq!(origin.seen().len(), 3);
}
