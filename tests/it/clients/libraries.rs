//! HTTP tools, HTTP libraries, the model providers' SDKs, and gRPC.

use http::{HeaderMap, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::{Value, json};

use super::{Lab, REASON, injecting, typed};
use crate::harness::{Body, SECRET, Seen, Setup, body, data};

/// The command sends `API_KEY` to the URL that follows it, and prints the reply.
async fn fetches(command: &str) {
    let lab = Lab::demanding_key(injecting("api.example"), |_| Response::new(body("hello"))).await;
    let script = format!("{command} https://$host/");
    assert_eq!(lab.check("api.example", &script, REASON).await.trim(), "hello");
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn curl() {
    for version in ["--http1.1", "--http2"] {
        fetches(&format!("curl -sS --fail-with-body {version} --oauth2-bearer $API_KEY")).await;
    }
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn wget() {
    fetches(r#"wget -O - --header "Authorization: Bearer $API_KEY""#).await;
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn python() {
    for library in ["requests", "httpx", "urllib"] {
        fetches(&format!(r#"python3.13 "$programs/fetch.py" {library}"#)).await;
    }
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn node() {
    fetches(r#"node "$programs/fetch.mjs""#).await;
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn go() {
    fetches("go-fetch").await;
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn java() {
    fetches(r#"java "$programs/Fetch.java""#).await;
}

/// A streamed completion that says `hello`, in the format of the path's provider.
fn completion(seen: &Seen) -> Response<Body> {
    let event =
        |event: Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
    let stream = match seen.uri.path() {
        "/v1/messages" => {
            let delta = json!({ "type": "text_delta", "text": "hello" });
            event(json!({ "type": "content_block_delta", "index": 0, "delta": delta }))
                + &event(json!({ "type": "message_stop" }))
        }
        "/v1/responses" => event(json!({ "type": "response.output_text.delta", "delta": "hello" })),
        other => panic!("no API at {other}"),
    };
    typed("text/event-stream", body(stream))
}

async fn completes(command: &str) {
    let setup = Setup::new().args(&["-p", "openai", "-p", "anthropic"]);
    let setup = setup.env("OPENAI_API_KEY", SECRET).env("ANTHROPIC_API_KEY", SECRET);
    let lab = Lab::demanding_key(setup, completion).await;
    for provider in ["openai", "anthropic"] {
        let script = format!("{command} {provider} https://$host");
        assert_eq!(lab.check(&format!("api.{provider}.com"), &script, REASON).await, "hello\n");
    }
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn the_openai_and_anthropic_sdks_for_python() {
    completes(r#"python3.13 "$programs/complete.py""#).await;
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn the_openai_and_anthropic_sdks_for_node() {
    completes(r#"NODE_PATH=$(npm root --global) node "$programs/complete.cjs""#).await;
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn grpcurl() {
    let echo_twice = |seen: &Seen| {
        let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        let frames =
            [data(seen.body.clone()), data(seen.body.clone()), Ok(Frame::trailers(status))];
        typed(
            "application/grpc",
            StreamBody::new(futures_util::stream::iter(frames)).boxed_unsync(),
        )
    };
    let lab = Lab::demanding_key(injecting("api.example"), echo_twice).await;
    let script = r#"grpcurl -import-path "$programs" -proto echo.proto -d '{"text": "hello"}' \
        -H "authorization: Bearer $API_KEY" $host:443 Echo/Twice"#;
    assert_eq!(
        lab.check("api.example", script, "PermissionDenied").await.matches("hello").count(),
        2
    );
}
