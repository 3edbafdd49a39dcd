//! Budgets, and rules on models and on the provider's own tools.

#[cfg(target_os = "linux")]
mod agent;
mod budget;
mod lasting;
mod rules;

use http::Response;
use serde_json::{Value, json};

use crate::harness::{Body, Got, Origin, Seen, Setup, Speaks, Standin, body, post};

const MESSAGES: &str = "/v1/messages";
const CHAT: &str = "/v1/chat/completions";
const PASSED: (u16, &str) = (200, "");
const SPENT: (u16, &str) = (400, "budget_exceeded");
const UNCERTAIN: (u16, &str) = (403, "ambiguous_request");

/// A token of `small` costs a thousandth of a dollar.
fn policy(origin: &Origin, llm: &str, top: &str) -> String {
    format!(
        "credentials:
  - service: api
    env: API_KEY
    inject: [{{ host: '{}', llm: {{ api: anthropic, {llm} }} }}]
prices: {{ small: {{ input: 1000, output: 1000 }} }}
{top}",
        origin.authority()
    )
}

async fn start(origin: &Origin, llm: &str, top: &str) -> Standin {
    Setup::policy(&policy(origin, llm, top)).start().await
}

/// It says that the call used 100 tokens.
fn answer(_: &Seen) -> Response<Body> {
    let usage = json!({ "input_tokens": 60, "output_tokens": 40 });
    let reply = json!({ "type": "message", "model": "small", "content": [], "usage": usage });
    let head = Response::builder().header("content-type", "application/json");
    head.body(body(reply.to_string())).unwrap()
}

async fn provider() -> Origin {
    Origin::replying(Speaks::Http2, answer).await
}

fn prompt() -> Value {
    json!({ "model": "small", "max_tokens": 64000, "messages": [{ "role": "user", "content": "hi" }] })
}

async fn send(standin: &Standin, origin: &Origin, path: &str, call: &Value) -> Got {
    let request = post(path).header("authorization", standin.bearer());
    standin.client(origin).await.send_body(request, call.to_string()).await
}

/// Makes calls until the budget is spent, and says how many passed.
async fn calls_left(standin: &Standin, origin: &Origin) -> usize {
    for passed in 0..50 {
        let got = send(standin, origin, MESSAGES, &prompt()).await;
        if got.outcome() != PASSED {
            assert_eq!(got.outcome(), SPENT, "{}", got.text());
            return passed;
        }
    }
    panic!("the budget was never spent");
}
