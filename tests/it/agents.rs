//! Real agents and clients under `standin run` and `standin agent`, against a mock API that demands the real key.
//! `.ci/agents` installs them and runs these.

mod budget;
mod command;
mod interactive;
mod own_login;
mod profiles;
pub mod window;

use http::{Method, Response, StatusCode};
use serde_json::{Value, json};

use crate::{
    harness::{Body, Seen, body},
    run::{
        machine::{KEY, Machine, User, ran},
        upstream::{Upstream, status},
    },
};

const ANSWER: &str = "The mock has spoken";

fn model(seen: &Seen) -> Response<Body> {
    let events = match (&seen.method, seen.uri.path()) {
        (&Method::POST, "/v1/messages") => anthropic_events(),
        (&Method::POST, "/v1/responses") => openai_events(),
        // Codex tries a WebSocket first.
        (_, "/v1/responses") => return status(StatusCode::UPGRADE_REQUIRED),
        (_, path) if path.ends_with(":streamGenerateContent") => {
            return event_stream(format!("data: {}\n\n", gemini_reply(ANSWER)));
        }
        // Gemini CLI asks which model to use.
        (_, path) if path.ends_with(":generateContent") => {
            let choice = json!({"complexity_reasoning": "", "complexity_score": 1});
            return Response::new(body(gemini_reply(&choice.to_string()).to_string()));
        }
        _ => return status(StatusCode::NOT_FOUND),
    };
    let event =
        |data: &Value| format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap());
    event_stream(events.iter().map(event).collect())
}

fn event_stream(stream: String) -> Response<Body> {
    Response::builder().header("content-type", "text/event-stream").body(body(stream)).unwrap()
}

/// Refuses Codex if it asks for OpenAI's web search, which fetches pages that no policy sees.
fn model_without_search(seen: &Seen) -> Response<Body> {
    let request = String::from_utf8_lossy(&seen.body);
    let searches = ["web__run", "external_web_access"].iter().any(|mark| request.contains(mark));
    if searches { status(StatusCode::BAD_REQUEST) } else { model(seen) }
}

fn anthropic_events() -> Vec<Value> {
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({
        "id": "m", "type": "message", "role": "assistant", "model": "mock", "content": [], "usage": usage,
    });
    vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": ANSWER}}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]
}

fn gemini_reply(text: &str) -> Value {
    let content = json!({"role": "model", "parts": [{"text": text}]});
    json!({"candidates": [{"content": content, "finishReason": "STOP"}]})
}

fn openai_events() -> Vec<Value> {
    let content = json!([{"type": "output_text", "text": ANSWER}]);
    let item = json!({"type": "message", "role": "assistant", "content": content});
    vec![
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": "r"}}),
    ]
}

/// Runs the command as a newcomer would, with a key in `variable` and no policy named. The user has
/// logged in to each agent before, so the agents meet their own stores hidden.
async fn assert_answers(variable: &str, command: &[&str]) {
    let upstream = Upstream::replying(model_without_search).await;
    for user in [User::Root, User::Ordinary] {
        let machine = Machine::isolated(user);
        for (store, text) in [
            ("../.claude/.credentials.json", r#"{"claudeAiOauth":{"accessToken":"login"}}"#),
            ("../.claude.json", r#"{"primaryApiKey":"login"}"#),
            ("../.codex/auth.json", r#"{"OPENAI_API_KEY":"login"}"#),
            (
                "../.local/share/crush/crush.json",
                r#"{"providers":{"anthropic":{"api_key":"login"}}}"#,
            ),
        ] {
            machine.write(store, text);
        }
        let run = ["standin", "run", "--show", "/run/tools"];
        let words = [&run[..], &upstream.flags(&machine), &["--"], command].concat();
        let outcome = ran(machine.command(&words).env_remove("ACME_API_KEY").env(variable, KEY));
        println!("as {user:?}: {outcome:#?}");
        assert!(!outcome.stderr.contains(KEY));
        assert!(outcome.success().contains(ANSWER));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the agents: run .ci/agents"]
async fn claude_code_completes_a_prompt() {
    assert_answers("ANTHROPIC_API_KEY", &["claude", "-p", "hi"]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the agents: run .ci/agents"]
async fn codex_completes_a_prompt() {
    let command =
        "codex exec --sandbox danger-full-access -c web_search=disabled --skip-git-repo-check hi";
    assert_answers("OPENAI_API_KEY", &command.split(' ').collect::<Vec<_>>()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the agents: run .ci/agents"]
async fn crush_completes_a_prompt() {
    assert_answers("ANTHROPIC_API_KEY", &["crush", "run", "-q", "hi"]).await;
}

#[test]
#[ignore = "needs ssh, and a file of root's that its settings include: run .ci/agents"]
fn ssh_reads_the_systems_settings() {
    let settings = Machine::isolated(User::Ordinary).confined(&[], "ssh -G forge.example");
    assert!(settings.success().contains("\nport 2222\n"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node.js: run .ci/agents"]
async fn nodes_fetch_works_although_it_ignores_the_proxy_variables() {
    let script = "const headers = {'x-api-key': process.env.ANTHROPIC_API_KEY};
        fetch('https://api.anthropic.com/v1/messages', {method: 'POST', headers})
            .then(reply => reply.text()).then(console.log)";
    // Node 20 ignores them anyway.
    let command = ["env", "-u", "NODE_USE_ENV_PROXY", "node", "-e", script];
    assert_answers("ANTHROPIC_API_KEY", &command).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs aiohttp: run .ci/agents"]
async fn aiohttp_works_although_it_ignores_the_proxy_variables() {
    let script = "import aiohttp, asyncio, os
async def main():
    async with aiohttp.ClientSession(headers={'x-api-key': os.environ['ANTHROPIC_API_KEY']}) as session:
        print(await (await session.post('https://api.anthropic.com/v1/messages')).text())
asyncio.run(main())";
    assert_answers("ANTHROPIC_API_KEY", &["/usr/bin/python3", "-c", script]).await;
}
