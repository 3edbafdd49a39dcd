//! Each real agent shows why a call was refused, and does not try it again.

use http::Response;
use serde_json::{Value, json};

use super::{ANSWER, anthropic_events, event_stream, gemini_reply, model, profiles::newcomer};
use crate::{
    harness::{Body, Ran, Seen},
    run::{
        machine::{KEY, Machine},
        upstream::Upstream,
    },
};

/// Each answer costs over a dollar.
fn dear_model(seen: &Seen) -> Response<Body> {
    let usage = json!({"input_tokens": 9_000_000, "output_tokens": 1, "total_tokens": 9_000_001});
    let mut events = match seen.uri.path() {
        "/v1/messages" => anthropic_events(),
        "/v1/responses" => super::openai_events(),
        path if path.ends_with(":streamGenerateContent") => {
            let mut reply = gemini_reply(ANSWER);
            reply["usageMetadata"] = json!({"promptTokenCount": 9_000_000});
            return event_stream(format!("data: {reply}\n\n"));
        }
        _ => return model(seen),
    };
    assert_eq!(seen.method, "POST", "a WebSocket got past the budget");
    for event in &mut events {
        match event["type"].as_str().unwrap() {
            "message_delta" => event["usage"] = usage.clone(),
            "response.completed" => event["response"]["usage"] = usage.clone(),
            _ => {}
        }
    }
    let event = |it: &Value| format!("event: {}\ndata: {it}\n\n", it["type"].as_str().unwrap());
    event_stream(events.iter().map(event).collect())
}

struct Script {
    agent: &'static str,
    variable: &'static str,
    arguments: &'static str,
    /// How many different calls it makes for one prompt, such as one for a title.
    calls: usize,
}

impl Script {
    fn run(&self, machine: &Machine, upstream: &Upstream, flags: &str) -> Ran {
        let Self { agent, variable, arguments, .. } = self;
        let upstream = upstream.flags(machine).join(" ");
        let ran = machine.bare(&format!(
            "rm -f ../audit; {variable}={KEY} standin agent {agent} --show /run/tools {upstream} \
             --audit ../audit {flags} -- {arguments} 2>&1 </dev/null"
        ));
        println!("{flags}: {ran:#?}\n{}", machine.bare("cat ../audit").stdout);
        ran
    }

    /// Its own words, before standin's summary, must have the reason.
    fn assert_stops(&self, machine: &Machine, upstream: &Upstream, flags: &str, reason: &str) {
        let ran = self.run(machine, upstream, &format!("--log-level off {flags}"));
        assert!(ran.stdout.contains(reason) && !ran.stdout.contains(ANSWER));
        let refused = machine.bare("cat ../audit").stdout.matches(reason).count();
        assert!((1..=self.calls).contains(&refused), "{refused} calls were refused");
    }

    async fn assert_works_and_then_stops(self) {
        let (machine, upstream) = (newcomer(), Upstream::replying(dear_model).await);
        machine.write("../prices.yaml", "prices: { '*': { input: 1, output: 1 } }");
        let budget = "-p ../prices.yaml --budget 0.01usd/month";
        // An agent may follow so long a call with one to compact it, which is then refused.
        assert!(self.run(&machine, &upstream, budget).stdout.contains(ANSWER));
        self.assert_stops(&machine, &upstream, budget, "budget_exceeded");

        let entry = "{ host: '**', llm: { api: openai, models: { allow: [another] } } }";
        machine.write("../models.yaml", &format!("allow: [{entry}]"));
        self.assert_stops(&machine, &upstream, "-p ../models.yaml", "model_not_allowed");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the agents: run .ci/agents"]
async fn claude_code_stops_with_our_message() {
    let script =
        Script { agent: "claude", variable: "ANTHROPIC_API_KEY", arguments: "-p hi", calls: 1 };
    script.assert_works_and_then_stops().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the agents: run .ci/agents"]
async fn codex_stops_with_our_message() {
    let script =
        Script { agent: "codex", variable: "OPENAI_API_KEY", arguments: "exec hi", calls: 1 };
    script.assert_works_and_then_stops().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the agents: run .ci/agents"]
async fn gemini_cli_stops_with_our_message() {
    let arguments = "-m gemini-2.5-pro -p hi";
    let script = Script { agent: "gemini", variable: "GEMINI_API_KEY", arguments, calls: 1 };
    script.assert_works_and_then_stops().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the agents: run .ci/agents"]
async fn opencode_stops_with_our_message() {
    let arguments = "run --title hi hi";
    let script = Script { agent: "opencode", variable: "ANTHROPIC_API_KEY", arguments, calls: 1 };
    script.assert_works_and_then_stops().await;
}
