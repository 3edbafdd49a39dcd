//! Subscribers sign in with the real agents under `--own-login`, against a mock of each provider.

use http::{Response, StatusCode};
use serde_json::{Value, json};

use super::{
    ANSWER, event_stream, gemini_reply, model,
    profiles::{EXIT, newcomer},
    window::Window,
};
use crate::{
    harness::{Body, Seen, body},
    run::{
        machine::KEY,
        upstream::{Upstream, has_key, status},
    },
};

fn provider(seen: &Seen) -> Response<Body> {
    let object = |value: Value| {
        let reply = Response::builder().header("content-type", "application/json");
        reply.body(body(value.to_string())).unwrap()
    };
    match seen.uri.path() {
        "/token" | "/v1/oauth/token" => object(json!({
            "access_token": KEY, "refresh_token": "made-up", "token_type": "Bearer",
            "expires_in": 28800, "scope": "user:inference user:profile",
        })),
        _ if !has_key(seen) => status(StatusCode::UNAUTHORIZED),
        "/tokeninfo" => object(json!({"expires_in": 3600, "scope": "all"})),
        "/api/oauth/claude_cli/roles" | "/oauth2/v2/userinfo" => object(json!({})),
        "/v1internal:loadCodeAssist" => {
            object(json!({"currentTier": {"id": "free-tier"}, "cloudaicompanionProject": "mock"}))
        }
        "/v1internal:generateContent" => {
            let choice = json!({"complexity_reasoning": "", "complexity_score": 1});
            object(json!({"response": gemini_reply(&choice.to_string())}))
        }
        "/v1internal:streamGenerateContent" => {
            event_stream(format!("data: {}\n\n", json!({"response": gemini_reply(ANSWER)})))
        }
        _ => model(seen),
    }
}

/// Each of `steps` is a text to wait for, and the keys to press then.
async fn assert_signs_in_once(name: &str, steps: &[(&str, &[&str])], ready: &str) {
    let (upstream, machine) = (Upstream::open(provider).await, newcomer());
    let flags = upstream.flags(&machine).join(" ");
    let command = format!("standin agent {name} --own-login --show /run/tools {flags}");
    for steps in [steps, &[]] {
        let window = Window::open(&machine, &command);
        for (text, keys) in steps {
            window.expect(&[text]);
            window.press(keys);
        }
        window.expect(&[ready]);
        window.press(&["hello", "Enter"]);
        println!("{}", window.expect(&[ANSWER]));
        window.press(EXIT);
        let end = window.expect(&["ended with 0"]);
        assert!(!end.contains("refused ("), "{end}");
    }
    assert_eq!(machine.bare("ls -A ~").success(), ".local\nproject\nroots.pem\n");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the agents: run .ci/agents"]
async fn a_claude_subscriber_signs_in_once() {
    let ready = "shift+tab to cycle";
    let steps: [(_, &[_]); _] = [
        (ready, &["/login", "Enter"]),
        ("Select login method", &["Enter"]),
        ("Paste code here", &["code#state", "Enter"]),
        ("Login successful", &["Enter"]),
    ];
    assert_signs_in_once("claude", &steps, ready).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the agents: run .ci/agents"]
async fn a_google_subscriber_signs_in_once() {
    let steps: [(_, &[_]); _] = [("Enter the authorization code", &["code", "Enter"])];
    assert_signs_in_once("gemini", &steps, "Type your message").await;
}
