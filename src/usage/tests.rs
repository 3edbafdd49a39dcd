use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use flate2::{Compress, Compression, FlushCompress};
use http::Response;
use parking_lot::Mutex;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::http::pipeline::Stage;

type Told = Arc<Mutex<Vec<Usage>>>;

/// For a request of 400 bytes. A token of `m` costs 1, 10, 100 or 1000 millionths of a dollar.
fn meter(host: &str, path: &str) -> (Meter, Told) {
    let mut prices = Prices::default();
    prices.add("m", Price::new(1.0, 10.0, Some(100.0), Some(1000.0)));
    let (mut meter, told) = (Meter::new(host, path, prices, || 400), Told::default());
    let all = told.clone();
    meter.on_usage(move |usage| all.lock().push(usage.clone()));
    meter.sending();
    (meter, told)
}

fn pass(
    (mut meter, told): (Meter, Told),
    body: &[u8],
    step: usize,
    is_whole: bool,
) -> Option<Usage> {
    meter.head(&mut Response::new(()).into_parts().0);
    for piece in body.chunks(step) {
        assert_eq!(meter.push(Bytes::copy_from_slice(piece)).unwrap(), piece);
    }
    if is_whole {
        meter.finish().unwrap();
    }
    drop(meter);
    let mut told = told.lock();
    assert!(told.len() <= 1);
    told.pop()
}

fn counted(path: &str, body: &[u8], is_whole: bool) -> Option<Usage> {
    let at_once = pass(meter("model.example", path), body, usize::MAX, is_whole);
    for step in [1, 2, 3, 7, 64] {
        assert_eq!(pass(meter("model.example", path), body, step, is_whole), at_once, "{step}");
    }
    at_once
}

fn usage([input, output, cache_read, cache_write]: [u64; 4], is_estimate: bool) -> Usage {
    let usd = Usd(1000 * (input + 10 * output + 100 * cache_read + 1000 * cache_write));
    let tokens = Tokens { input, output, cache_read, cache_write };
    Usage { model: Some("m".to_owned()), tokens, usd: Some(usd), is_estimate }
}

fn whole(value: Value) -> Vec<u8> {
    serde_json::to_vec_pretty(&value).unwrap()
}

fn events(events: &[Value]) -> Vec<u8> {
    events.iter().flat_map(|event| format!("event: e\ndata: {event}\n\n").into_bytes()).collect()
}

fn binary(events: &[Value]) -> Vec<u8> {
    let message = |event: &Value| {
        let (headers, payload) = (b"\x0b:event-type\x07\x00\x02{\"", event.to_string());
        let lengths = [16 + headers.len() + payload.len(), headers.len(), 0];
        let prelude = lengths.map(|length| (length as u32).to_be_bytes());
        [prelude.as_flattened(), headers, payload.as_bytes(), b"}\"{\n"].concat()
    };
    events.iter().flat_map(message).collect()
}

fn chunks(events: &[Value]) -> Vec<u8> {
    let chunk =
        |event: &Value| json!({"bytes": BASE64_STANDARD.encode(event.to_string()), "p": "a"});
    binary(&events.iter().map(chunk).collect::<Vec<_>>())
}

fn anthropic(text: &str) -> [Value; 4] {
    [
        json!({"type": "message_start", "message": {"model": "m", "content": [], "usage": {
            "input_tokens": 7, "cache_read_input_tokens": 3, "cache_creation_input_tokens": 2, "output_tokens": 1}}}),
        json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}}),
        json!({"type": "message_delta", "delta": {}, "usage": {"input_tokens": null, "output_tokens": 5}}),
        json!({"type": "message_stop"}),
    ]
}

fn responses(text: &str, planted: &Value) -> [Value; 4] {
    [
        json!({"type": "response.created", "response": {"model": "m", "usage": null, "metadata": planted}}),
        json!({"type": "response.output_text.delta", "delta": text}),
        json!({"type": "response.output_text.done", "text": text}),
        json!({"type": "response.completed", "response": {"model": "m", "output": [{"text": text}], "usage": {
            "input_tokens": 12, "input_tokens_details": {"cached_tokens": 3, "cache_write_tokens": 2},
            "output_tokens": 5, "output_tokens_details": {"reasoning_tokens": 4}, "total_tokens": 17},
            "user_tools": [{"parameters": planted}], "zmetadata": planted}}),
    ]
}

/// A reply of each kind with its path and its counts. The model writes `text`, and `planted` stands
/// where a tool's arguments or the request's own objects do.
fn replies(text: &str, planted: &Value) -> Vec<(&'static str, Vec<u8>, [u64; 4])> {
    let (all, no_writes) = ([7, 5, 3, 2], [7, 5, 3, 0]);
    let chat = json!({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15,
        "prompt_tokens_details": {"cached_tokens": 3}});
    let chunk = json!({"model": "m", "choices": [{"delta": {"content": text}}], "usage": null});
    let gemini = [
        json!({"candidates": [{"content": {"parts": [{"text": text}]}}], "modelVersion": "m",
            "usageMetadata": {"promptTokenCount": 9}}),
        json!({"candidates": [{"finishReason": "STOP", "content": {"parts": [{"functionCall": {"args": planted}}]}}],
            "modelVersion": "m", "usageMetadata": {"promptTokenCount": 9, "toolUsePromptTokenCount": 1,
            "cachedContentTokenCount": 3, "candidatesTokenCount": 1, "thoughtsTokenCount": 4}}),
    ];
    let converse = json!({"inputTokens": 7, "outputTokens": 5, "totalTokens": 17,
        "cacheReadInputTokens": 3, "cacheWriteInputTokens": 2});
    let returns =
        |end: &str| String::from_utf8(events(&anthropic(text))).unwrap().replace('\n', end);
    vec![
        ("/v1/messages", events(&anthropic(text)), all),
        ("/v1/messages", format!("\u{feff}: {planted}\r\n{}", returns("\r\n")).into(), all),
        ("/v1/messages", returns("\r").into(), all),
        (
            "/v1/messages",
            whole(json!({"model": "m", "usage": {"input_tokens": 7, "output_tokens": 5},
            "zcontent": [{"text": text}, {"type": "tool_use", "input": planted}]})),
            [7, 5, 0, 0],
        ),
        (
            "/v1/messages",
            whole(
                json!({"model": "m", "usage": {"input_tokens": 1, "output_tokens": 1, "iterations": [
            {"input_tokens": 6, "output_tokens": 4}, {"input_tokens": 1, "output_tokens": 1}]}}),
            ),
            [7, 5, 0, 0],
        ),
        (
            "/v1/chat/completions",
            whole(
                json!({"model": "m", "choices": [{"message": {"content": text}}], "usage": chat}),
            ),
            no_writes,
        ),
        (
            "/v1/chat/completions",
            [
                events(&[chunk.clone(), json!({"model": "", "choices": [], "usage": chat})]),
                b"data: [DONE]\n\n".to_vec(),
            ]
            .concat(),
            no_writes,
        ),
        (
            "/v1/chat/completions",
            events(&[chunk.clone(), json!({"x_groq": {"usage": chat}})]),
            no_writes,
        ),
        (
            "/v1/chat/completions",
            events(&[
                chunk,
                json!({"usage": {"prompt_tokens": 10, "prompt_cache_hit_tokens": 3,
            "completion_tokens": 1, "total_tokens": 15}}),
            ]),
            no_writes,
        ),
        (
            "/v1/chat/completions",
            b"data:{\"model\":\"m\",\"usage\":{\ndata: \"prompt_tokens\":7}}\n\n".to_vec(),
            [7, 0, 0, 0],
        ),
        (
            "/v1/embeddings",
            whole(json!({"model": "m", "data": [[0.5]], "usage": {"total_tokens": 7}})),
            [7, 0, 0, 0],
        ),
        ("/v1/responses", events(&responses(text, planted)), all),
        ("/v1/responses", whole(responses(text, planted)[3]["response"].clone()), all),
        ("/v1/models/alias:generateContent", whole(gemini[1].clone()), no_writes),
        ("/v1/models/alias:streamGenerateContent", events(&gemini), no_writes),
        ("/v1/models/alias:streamGenerateContent", whole(json!(gemini)), no_writes),
        (
            "/v1internal:streamGenerateContent",
            events(&gemini.map(|it| json!({"response": it}))),
            no_writes,
        ),
        (
            "/model/m/converse",
            whole(json!({"usage": converse,
            "zoutput": {"message": {"content": [{"toolUse": {"input": planted}}]}}})),
            all,
        ),
        (
            "/model/m/converse-stream",
            binary(&[json!({"delta": {"text": text}}), json!({"usage": converse})]),
            all,
        ),
        ("/model/%6d/invoke-with-response-stream", chunks(&anthropic(text)), all),
        (
            "/model/m/invoke-with-response-stream",
            chunks(&[
                json!({"generation": text, "model": "other"}),
                json!({"amazon-bedrock-invocationMetrics": {"inputTokenCount": 7, "outputTokenCount": 5}}),
            ]),
            [7, 5, 0, 0],
        ),
        (
            "/v3/ai/language-model",
            events(&[
                json!({"modelId": "m"}),
                json!({"usage": {"outputTokens": {"total": 5},
            "inputTokens": {"total": 12, "cacheRead": 3, "cacheWrite": 2}}}),
            ]),
            all,
        ),
    ]
}

fn forged() -> Value {
    let counts = json!({"input_tokens": 999, "prompt_tokens": 999, "promptTokenCount": 999});
    let top =
        json!({"model": "free", "usage": counts, "usageMetadata": counts, "finishReason": "STOP"});
    json!({"message": top, "response": top, "model": "free", "usage": counts, "usageMetadata": counts})
}

#[test]
fn each_format_is_counted_whatever_the_model_or_the_sandbox_put_in_it() {
    let text = format!("\\\"}}}}]}}\n\ndata: {}\n\n\\", forged());
    for (path, body, tokens) in replies(&text, &forged()) {
        // A client may leave as soon as it has the last event.
        for is_whole in [true, false] {
            let shown = String::from_utf8_lossy(&body);
            assert_eq!(counted(path, &body, is_whole), Some(usage(tokens, false)), "{shown}");
        }
    }
}

#[test]
fn a_reply_that_is_cut_at_any_byte_is_charged() {
    for (path, body, tokens) in replies("Some words", &json!({})) {
        for end in 0..body.len() {
            let cut = pass(meter("model.example", path), &body[..end], 5, false).unwrap();
            assert!(cut.tokens.all_input() > 0);
            assert!(cut.is_estimate || cut.tokens == usage(tokens, false).tokens, "{path} {end}");
        }
    }
}

#[test]
fn a_reply_with_no_final_count_is_charged_by_its_text() {
    let text = "word".repeat(50);
    let chunk = |text: &str| json!({"model": "m", "choices": [{"delta": {"content": text}}]});
    let gemini = json!({"candidates": [{"content": {"parts": [{"text": text, "args": forged()}]}}],
        "usageMetadata": {"promptTokenCount": 9, "thoughtsTokenCount": 80}});
    for (path, body, is_whole, tokens) in [
        ("/v1/messages", events(&anthropic(&text)[..2]), false, [7, 50, 3, 2]),
        ("/v1/messages", events(&anthropic(&text)[..2]), true, [7, 50, 3, 2]),
        ("/v1/responses", events(&responses(&text, &forged())[..3]), false, [100, 50, 0, 0]),
        ("/v1/chat/completions", events(&[chunk(&text)]), true, [100, 50, 0, 0]),
        ("/v1/chat/completions", events(&vec![chunk("a"); 9]), true, [100, 9, 0, 0]),
        ("/v1/models/m:streamGenerateContent", events(&[gemini]), false, [9, 80, 0, 0]),
        (
            "/model/m/converse-stream",
            binary(&[json!({"delta": {"text": text}})]),
            false,
            [100, 50, 0, 0],
        ),
    ] {
        assert_eq!(counted(path, &body, is_whole), Some(usage(tokens, true)), "{path}");
    }
}

#[test]
fn only_a_call_that_may_have_run_is_charged() {
    let asked =
        || Asked { model: Some("m".into()), input: 8, unseen_output: 9, ..Asked::default() };
    let fail = |meter: &mut Meter| {
        meter.head(&mut Response::builder().status(529).body(()).unwrap().into_parts().0)
    };
    let endings: [(fn(&mut Meter), _); 4] = [
        (|_| {}, vec![usage([8, 9, 0, 0], true)]),
        (|meter| meter.unanswered(true), vec![usage([8, 0, 0, 0], true)]),
        (|meter| meter.unanswered(false), vec![]),
        (fail, vec![]),
    ];
    for (end, expected) in endings {
        let (mut meter, told) = meter("model.example", "/v1/messages");
        meter.expect(asked());
        end(&mut meter);
        drop(meter);
        assert_eq!(*told.lock(), expected);
    }
    assert_eq!(counted("/v1/messages/count_tokens", br#"{"input_tokens": 7}"#, true), None);
}

#[test]
fn bedrock_may_give_its_counts_in_the_head() {
    let (mut meter, told) = meter("model.example", "/model/m/invoke");
    let reply = Response::builder()
        .header("x-amzn-bedrock-input-token-count", 7)
        .header("x-amzn-bedrock-output-token-count", 5);
    meter.head(&mut reply.body(()).unwrap().into_parts().0);
    meter.push(Bytes::from_static(br#"{"generation": "Some words"}"#)).unwrap();
    drop(meter);
    assert_eq!(*told.lock(), [usage([7, 5, 0, 0], false)]);
}

#[test]
fn what_is_past_a_limit_is_passed_over() {
    let long = json!({"delta": {"text": "a".repeat(1 << 20)}});
    let body = binary(&[long, json!({"usage": {"inputTokens": 7}})]);
    assert_eq!(counted("/model/m/converse-stream", &body, true), Some(usage([7, 0, 0, 0], false)));
    let body =
        whole(json!({"model": "m", "usage": {"input_tokens": 7, "a": "a".repeat(64 << 10)}}));
    assert_eq!(counted("/v1/messages", &body, true), Some(usage([100, 0, 0, 0], true)));
    let body = whole(json!({"model": "m".repeat(256), "usage": {"input_tokens": 1e30}}));
    let Usage { model, tokens, .. } = counted("/v1/messages", &body, true).unwrap();
    assert_eq!((model, tokens.input), (None, 1 << 40));
}

#[test]
fn the_cost_follows_all_that_the_reply_says_of_the_bill() {
    let sonnet = "claude-sonnet-4-5-20250929";
    let plain = json!({"input_tokens": 1000, "output_tokens": 100});
    for (host, path, model, usage, dollars) in [
        ("api.anthropic.com", "/v1/messages", sonnet, plain.clone(), Some(0.0045)),
        ("gateway.example", "/v1/messages", sonnet, plain.clone(), Some(0.0045)),
        ("api.anthropic.com", "/v1/messages", "unheard-of", plain.clone(), None),
        ("api.anthropic.com", "/v1/messages", sonnet, json!({"input_tokens": 200_000}), Some(0.6)),
        (
            "api.anthropic.com",
            "/v1/messages",
            sonnet,
            json!({"input_tokens": 200_000, "cache_read_input_tokens": 1000}),
            Some(1.2006),
        ),
        (
            "api.anthropic.com",
            "/v1/messages",
            sonnet,
            json!({"cache_creation_input_tokens": 2000,
            "cache_creation": {"ephemeral_1h_input_tokens": 1000}, "server_tool_use": {"web_search_requests": 2}}),
            Some(0.02975),
        ),
        (
            "api.anthropic.com",
            "/v1/messages",
            "claude-opus-4-8",
            json!({"input_tokens": 1000, "speed": "fast"}),
            Some(0.01),
        ),
        (
            "bedrock-runtime.us-east-1.amazonaws.com",
            "/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Ainference-profile%2Fus.anthropic.claude-sonnet-4-5-20250929-v1%3A0/invoke",
            sonnet,
            plain,
            Some(0.00495),
        ),
        (
            "openrouter.ai",
            "/api/v1/chat/completions",
            "unheard-of",
            json!({"prompt_tokens": 1, "cost": 0.25}),
            Some(0.25),
        ),
        (
            "openrouter.ai",
            "/api/v1/chat/completions",
            "m",
            json!({"prompt_tokens": 1, "cost": 0.25}),
            Some(0.000_001),
        ),
    ] {
        let body = whole(json!({"model": model, "usage": usage}));
        let usd = pass(meter(host, path), &body, usize::MAX, true).unwrap().usd;
        assert_eq!(usd, dollars.map(Usd::from_dollars), "{model} {usage}");
    }
}

#[test]
fn the_policys_most_specific_price_stands_before_all_others() {
    let (mut prices, price) = (Prices::default(), |input| Price::new(input, 0.0, None, None));
    for (pattern, input) in [(" GPT-5 ", 1.0), ("gpt-5*", 2.0), ("*", 3.0), ("*", 4.0)] {
        prices.add(pattern, price(input));
    }
    for (model, input) in [("gpt-5", 1.0), ("GPT-5-mini", 2.0), ("gpt-4o", 4.0)] {
        assert_eq!(*price_of(&prices, "api.openai.com", model).unwrap(), price(input));
    }
}

#[test]
fn a_small_sum_is_not_shown_as_nothing() {
    let shown = [0.0, 0.000_42, 0.0045, 0.05, 0.123, 5.0, 1234.567]
        .map(|it| Usd::from_dollars(it).to_string());
    assert_eq!(shown, ["$0.00", "$0.00042", "$0.0045", "$0.05", "$0.12", "$5.00", "$1234.57"]);
}

/// Each message in two frames, with a ping between them.
fn frames(messages: &[Value], is_compressed: bool) -> Vec<u8> {
    let frame = |first: u8, payload: &[u8]| {
        let length = match payload.len() {
            short @ ..126 => vec![short as u8],
            medium @ ..65536 => [&[126][..], &(medium as u16).to_be_bytes()].concat(),
            long => [&[127][..], &(long as u64).to_be_bytes()].concat(),
        };
        [&[first][..], &length, payload].concat()
    };
    let mut deflater = Compress::new(Compression::default(), false);
    let message = |message: &Value| {
        let mut payload = message.to_string().into_bytes();
        if is_compressed {
            let mut coded = Vec::with_capacity(payload.len() + 100);
            deflater.compress_vec(&payload, &mut coded, FlushCompress::Sync).unwrap();
            payload = coded[..coded.len() - 4].to_vec();
        }
        let (start, end) = payload.split_at(payload.len() / 2);
        let first = if is_compressed { 0x41 } else { 0x01 };
        [frame(first, start), frame(0x89, b"\"}"), frame(0x80, end)].concat()
    };
    messages.iter().flat_map(message).collect()
}

fn socket(bytes: &[u8], step: usize) -> Vec<Usage> {
    let (meter, told) = meter("model.example", "/v1/responses");
    let mut meter = meter.into_socket();
    bytes.chunks(step).for_each(|piece| meter.push(piece));
    drop(meter);
    told.lock().clone()
}

#[test]
fn each_call_on_a_websocket_is_counted_and_the_last_may_be_cut() {
    let (call, done) = (responses(&"word".repeat(40_000), &forged()), usage([7, 5, 3, 2], false));
    let error = [json!({"type": "error", "status": 400})];
    for (is_compressed, step) in [(false, 1), (false, usize::MAX), (true, 1), (true, usize::MAX)] {
        let counted =
            |messages: &[&[Value]]| socket(&frames(&messages.concat(), is_compressed), step);
        assert_eq!(counted(&[&call, &call, &error]), [done.clone(), done.clone()]);
        assert_eq!(counted(&[&call[..2]]), [usage([100, 40_000, 0, 0], true)]);
        assert_eq!(counted(&[]), []);
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = || r#"usage|model|response|message|[{}\[\]"\\:,\r\né ]{0,6}"#;
    let leaf = prop_oneof![text().prop_map(Value::from), Just(forged())];
    leaf.prop_recursive(3, 8, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn no_text_or_argument_changes_a_count(text in r#"[{}\[\]"\\:,\r\nadté ]{0,30}"#, planted in any_json(), step in 1..200_usize) {
        for (path, body, tokens) in replies(&text, &planted) {
            prop_assert_eq!(pass(meter("model.example", path), &body, step, true), Some(usage(tokens, false)));
        }
        let bytes = frames(&responses(&text, &planted), step % 2 == 0);
        prop_assert_eq!(socket(&bytes, step), [usage([7, 5, 3, 2], false)]);
    }
}
