//! A budget holds, whatever the client tries.

use std::sync::Arc;

use futures_util::future::join_all;
use http_body_util::BodyExt;
use parking_lot::Mutex;

use super::*;
use crate::harness::{data, fed_body, get};

fn events(content: Body) -> Response<Body> {
    Response::builder().header("content-type", "text/event-stream").body(content).unwrap()
}

#[tokio::test]
async fn a_small_budget_serves_calls_that_ask_for_long_replies_until_it_is_spent() {
    for (top, flag, expected) in [
        ("budget: { tokens: 250 }", None, 3),
        ("budget: { usd: 0.2, tokens: 9000 }", None, 2),
        ("", Some("0.35usd"), 4),
        ("budget: { tokens: 100, per: day }", Some("5usd"), 1),
    ] {
        let origin = provider().await;
        let flags: Vec<_> = flag.into_iter().flat_map(|flag| ["--budget", flag]).collect();
        let standin = Setup::policy(&policy(&origin, "", top)).args(&flags).start().await;
        assert_eq!(calls_left(&standin, &origin).await, expected, "{top} {flag:?}");
        assert_eq!(origin.seen().len(), expected);
        assert_eq!(origin.last().body, prompt().to_string());
    }
}

#[tokio::test]
async fn a_spent_budget_says_so_and_still_passes_what_costs_nothing() {
    let origin = provider().await;
    let standin = start(&origin, "", "budget: { usd: 0.05 }").await;
    assert_eq!(calls_left(&standin, &origin).await, 1);
    let got = send(&standin, &origin, MESSAGES, &prompt()).await;
    let why = "the budget of 0.05 usd is spent, with 0.1 usd used";
    assert!(got.text().contains(why), "{}", got.text());
    assert_eq!(got.header("x-should-retry"), Some("false"));
    let fix = "raise `budget` in policy.yaml, or start standin again";
    assert_eq!(standin.audit(3).await[2]["fix"], fix);

    let counted = send(&standin, &origin, "/v1/messages/count_tokens", &prompt()).await;
    assert_eq!(counted.outcome(), PASSED);
    assert_eq!(standin.client(&origin).await.send(get("/v1/models")).await.outcome(), PASSED);
}

#[tokio::test]
async fn calls_in_parallel_pass_a_budget_by_no_more_than_one_call() {
    let origin = provider().await;
    let standin = start(&origin, "", "budget: { tokens: 250 }").await;
    let call = prompt();
    let all = join_all((0..30).map(|_| send(&standin, &origin, MESSAGES, &call))).await;
    let count = |outcome| all.iter().filter(|got| got.outcome() == outcome).count();
    assert_eq!((count(PASSED), count(SPENT), origin.seen().len()), (3, 27, 3));
}

#[tokio::test]
async fn calls_run_side_by_side_while_the_budget_has_room_for_them() {
    let together = Arc::new(tokio::sync::Barrier::new(5));
    let origin = Origin::streaming(Speaks::Http2, move |_| {
        let together = together.clone();
        async move {
            together.wait().await;
            Response::new(body("{}"))
        }
    })
    .await;
    let standin = start(&origin, "", "budget: { tokens: 300000, per: month }").await;
    let call = prompt();
    let all = join_all((0..5).map(|_| send(&standin, &origin, MESSAGES, &call))).await;
    assert!(all.iter().all(|got| got.outcome() == PASSED));
}

#[tokio::test]
async fn a_stream_that_the_client_cuts_before_its_usage_is_charged() {
    let feeds = Arc::new(Mutex::new(Vec::new()));
    let origin = Origin::replying(Speaks::Http2, move |_| {
        let (feed, content) = fed_body();
        let delta = json!({ "type": "response.output_text.delta", "delta": "word ".repeat(400) });
        feed.try_send(data(format!("data: {delta}\n\n"))).unwrap();
        feeds.lock().push(feed);
        events(content)
    })
    .await;
    let standin = start(&origin, "", "budget: { tokens: 400 }").await;
    let call = json!({ "model": "small", "stream": true, "input": "hi" });
    let mut client = standin.client(&origin).await;
    let mut reply = client.begin(post("/v1/responses"), body(call.to_string())).await.unwrap();
    reply.frame().await.unwrap().unwrap();
    drop((reply, client));
    assert_eq!(send(&standin, &origin, "/v1/responses", &call).await.outcome(), SPENT);
}

#[tokio::test]
async fn a_client_that_turns_usage_off_is_charged_in_full_and_sees_no_report() {
    const SHOWN: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n";
    let origin = Origin::replying(Speaks::Http2, |seen| {
        let call: Value = serde_json::from_slice(&seen.body).unwrap();
        let report =
            json!({ "choices": [], "usage": { "prompt_tokens": 1, "completion_tokens": 9000 } });
        let asks = call["stream_options"]["include_usage"] == true;
        let report = if asks { format!("data: {report}\n\n") } else { String::new() };
        events(body(format!("{SHOWN}{report}data: [DONE]\n\n")))
    })
    .await;
    let call =
        json!({ "model": "small", "stream": true, "stream_options": { "include_usage": false } });
    let standin = start(&origin, "", "budget: { tokens: 5000 }").await;
    assert_eq!(
        send(&standin, &origin, CHAT, &call).await.text(),
        format!("{SHOWN}data: [DONE]\n\n")
    );
    assert_eq!(send(&standin, &origin, CHAT, &call).await.outcome(), SPENT);

    for (llm, top) in [("ask_for_usage: false", "budget: { tokens: 5000 }"), ("", "")] {
        send(&start(&origin, llm, top).await, &origin, CHAT, &call).await;
        assert_eq!(origin.last().body, call.to_string());
    }
}

#[tokio::test]
async fn a_call_that_the_provider_turns_down_costs_nothing() {
    let origin = Origin::replying(Speaks::Http2, |_| {
        Response::builder().status(529).body(body("overloaded")).unwrap()
    })
    .await;
    let standin = start(&origin, "", "budget: { tokens: 1, per: day }").await;
    for _ in 0..3 {
        assert_eq!(send(&standin, &origin, MESSAGES, &prompt()).await.outcome(), (529, ""));
    }
}

#[tokio::test]
async fn what_would_spend_without_being_counted_is_refused() {
    let origin = provider().await;
    let standin = start(&origin, "", "budget: { tokens: 1000000 }").await;
    for path in [
        "/v1/messages/batches",
        "/v1/batches",
        "/v1/images/generations",
        "/v1/threads/t/messages",
        "/v1/Messages",
        "/v1/files/../messages",
        "/v1beta/models/small:batchGenerateContent",
        "/v1beta/models/small:generateContent?fields=candidates",
    ] {
        assert_eq!(send(&standin, &origin, path, &prompt()).await.outcome(), UNCERTAIN, "{path}");
    }
    let background = json!({ "model": "small", "background": true });
    assert_eq!(send(&standin, &origin, "/v1/responses", &background).await.outcome(), UNCERTAIN);

    let upgrade =
        get("/v1/responses").header("connection", "upgrade").header("upgrade", "websocket");
    assert_eq!(standin.client(&origin).await.send(upgrade).await.status, 426);
    assert_eq!(origin.connections(), 0);
}

#[tokio::test]
async fn a_key_that_is_counted_on_one_path_cannot_spend_on_another() {
    let origin = provider().await;
    let host = origin.authority();
    let standin = Setup::policy(&format!(
        "budget: {{ tokens: 1000 }}
credentials:
  - service: api
    env: API_KEY
    inject: ['{host}', {{ host: '{host}', paths: [{MESSAGES}], llm: {{ api: anthropic }} }}]"
    ))
    .start()
    .await;
    assert_eq!(send(&standin, &origin, MESSAGES, &prompt()).await.outcome(), PASSED);
    assert_eq!(send(&standin, &origin, CHAT, &prompt()).await.outcome(), UNCERTAIN);
}

#[tokio::test]
async fn under_a_usd_budget_a_model_with_no_price_is_refused_with_a_fix_that_works() {
    let origin = provider().await;
    let standin = start(&origin, "", "budget: { usd: 500 }").await;
    let call = json!({ "model": "small", "fallbacks": [{ "model": "home-made" }] });
    let got = send(&standin, &origin, MESSAGES, &call).await;
    assert_eq!(got.outcome(), (400, "model_not_allowed"));
    let line = standin.audit(1).await.remove(0);
    let fix = line["fix"].as_str().unwrap();
    standin.scratch().write("prices.yaml", &fix[fix.find("prices:").unwrap()..]);
    let priced = policy(&origin, "", "budget: { usd: 500 }\ninclude: [prices.yaml]");
    standin.reload(&priced).await.success();
    assert_eq!(send(&standin, &origin, MESSAGES, &call).await.outcome(), PASSED);

    let in_tokens = start(&origin, "", "budget: { tokens: 500 }").await;
    assert_eq!(send(&in_tokens, &origin, MESSAGES, &call).await.outcome(), PASSED);
}

#[tokio::test]
async fn a_budget_that_is_mistaken_or_limits_nothing_stops_the_start() {
    let origin = provider().await;
    for (top, expected) in [
        ("budget: { per: day }", "needs `usd`, `tokens` or both"),
        ("budget: { usd: 0 }", "must be above 0"),
        ("budget: { usd: 5, per: year }", "`hour`, `day`, `week`, `month`"),
        ("budget: 5usd", "such as `{ usd: 20 }`"),
        ("budget:", "budget"),
    ] {
        let said = Setup::policy(&policy(&origin, "", top)).refused().await;
        assert!(said.contains(expected), "{top}: {said}");
    }
    let said = Setup::allowing(&origin).args(&["--budget", "5usd"]).refused().await;
    assert!(said.contains("nothing counts against this budget"), "{said}");
    let said = Setup::allowing(&origin).args(&["--budget", "5"]).refused().await;
    assert!(said.contains("such as 5usd"), "{said}");
}
