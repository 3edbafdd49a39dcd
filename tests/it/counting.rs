//! Tokens and cost, from a provider's reply to all that shows them.

use async_compression::tokio::write::{BrotliEncoder, GzipEncoder, ZlibEncoder, ZstdEncoder};
use http::Response;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
};

use crate::{
    harness::{Origin, Raw, SECRET, Setup, Speaks, Standin, body, data, fed_body, get, post, soon},
    tunnels::upgrade,
};

const START: &str = r#"data: {"type":"message_start","message":{"model":"acme-1","usage":{"input_tokens":1000,"cache_read_input_tokens":300,"cache_creation_input_tokens":200,"output_tokens":1}}}

"#;
const TEXT: &str = "data: {\"delta\":{\"text\":\"Forty bytes of text make ten tokens, so.\"}}\n\n";
const END: &str = "data: {\"type\":\"message_delta\",\"usage\":{\"output_tokens\":50}}\n\n";
const PRICES: &str =
    "prices: { 'acme-*': { input: 2, output: 10, cache_read: 1, cache_write: 5 } }";

/// The mask reads the replies of a host that gets a secret, and nothing else reads another's.
fn counting(origin: &Origin, has_secret: bool) -> Setup {
    let entry = format!("host: '{}', llm: {{ api: anthropic }}", origin.authority());
    Setup::policy(&match has_secret {
        true => format!(
            "credentials: [{{ service: api, env: API_KEY, inject: [{{ {entry}, always: true }}] }}]\n{PRICES}"
        ),
        false => format!("allow: [{{ {entry}, id: api }}]\n{PRICES}"),
    })
}

fn used(line: &Value) -> Value {
    json!(["model", "tokens_in", "tokens_out", "usd", "estimated"].map(|name| &line[name]))
}

fn whole_call() -> Value {
    json!(["acme-1", 1500, 50, 0.0038, null])
}

async fn provider() -> Origin {
    Origin::replying(Speaks::Http2, |_| Response::new(body([START, TEXT, END].concat()))).await
}

async fn output_tokens(standin: &Standin) -> f64 {
    standin.metric(r#"standin_tokens_total{kind="output",service="api"}"#).await
}

async fn coded(coding: &str, plain: &[u8]) -> Vec<u8> {
    let mut coded = Vec::new();
    let mut encoder: Box<dyn AsyncWrite + Unpin + Send> = match coding {
        "gzip" => Box::new(GzipEncoder::new(&mut coded)),
        "deflate" => Box::new(ZlibEncoder::new(&mut coded)),
        "br" => Box::new(BrotliEncoder::new(&mut coded)),
        _ => Box::new(ZstdEncoder::new(&mut coded)),
    };
    encoder.write_all(plain).await.unwrap();
    encoder.shutdown().await.unwrap();
    drop(encoder);
    coded
}

#[tokio::test]
async fn a_call_shows_in_the_audit_log_the_metrics_and_log() {
    let origin = provider().await;
    let standin = counting(&origin, true).start().await;
    assert!(standin.admin("/metrics").await.text().contains("spend_usd_total{service=\"api\"} 0"));
    let mut client = standin.client(&origin).await;
    for request in [post("/v1/messages"), post("/v1/messages"), get("/v1/responses/old")] {
        assert_eq!(client.send(request).await.text(), [START, TEXT, END].concat());
    }
    let lines = standin.audit(3).await;
    assert_eq!([used(&lines[0]), used(&lines[1])], [whole_call(), whole_call()]);
    assert!(lines[2].get("tokens_in").is_none() && lines[2].get("model").is_none());
    for (kind, count) in
        [("input", 2000), ("output", 100), ("cache_read", 600), ("cache_write", 400)]
    {
        let series = format!("standin_tokens_total{{kind=\"{kind}\",service=\"api\"}}");
        assert_eq!(standin.metric(&series).await, f64::from(count));
    }
    assert_eq!(standin.metric("standin_spend_usd_total{service=\"api\"}").await, 0.0076);

    let audit = standin.state("audit.jsonl");
    let log = async |more: &[&str]| {
        let args = [&["log", "--audit", audit.to_str().unwrap()], more].concat();
        standin.scratch().run(&args).await.success()
    };
    let table = "Model calls:
MODEL   REQUESTS  TOKENS IN  CACHED  TOKENS OUT  ESTIMATED COST
acme-1  2         3000       600     100         $0.0076
";
    assert!(log(&[]).await.ends_with(table));
    let each =
        "/v1/messages model acme-1: 1500 tokens in (300 cached), 50 out, estimated cost $0.0038\n";
    assert_eq!(log(&["--requests"]).await.matches(each).count(), 2);
    let row: Value = serde_json::from_str(&log(&["--json"]).await).unwrap();
    assert_eq!(used(&row), json!([null, 3000, 100, 0.0076, null]));
}

#[tokio::test]
async fn a_compressed_reply_is_counted_and_passes_as_it_was_sent() {
    for (coding, has_secret, has_length) in ["gzip", "deflate", "br", "zstd"]
        .into_iter()
        .flat_map(|coding| [(coding, true, true), (coding, false, true), (coding, false, false)])
    {
        let sent = coded(coding, [START, TEXT, END].concat().as_bytes()).await;
        let content = sent.clone();
        let origin = Origin::replying(Speaks::Http1, move |_| {
            let (feed, fed) = fed_body();
            let bytes = content.clone();
            tokio::spawn(async move {
                for byte in bytes {
                    let _ = feed.send(data(vec![byte])).await;
                }
            });
            let content = if has_length { body(content.clone()) } else { fed };
            Response::builder().header("content-encoding", coding).body(content).unwrap()
        })
        .await;
        let standin = counting(&origin, has_secret).start().await;
        let request = post("/v1/messages").header("accept-encoding", coding);
        let got = standin.client(&origin).await.send(request).await;
        assert_eq!(got.body, sent, "{coding}");
        assert_eq!(got.header("content-length").is_some(), has_length);
        assert_eq!(origin.last().header("accept-encoding"), Some(coding));
        assert_eq!(used(&standin.audit(1).await[0]), whole_call(), "{coding}");
    }
}

#[tokio::test]
async fn a_reply_that_cannot_be_decoded_passes_and_is_estimated() {
    for coding in ["gzip", "compress"] {
        let origin = Origin::replying(Speaks::Http1, move |_| {
            Response::builder()
                .header("content-encoding", coding)
                .body(body("not so coded"))
                .unwrap()
        })
        .await;
        let standin = counting(&origin, false).start().await;
        let got = standin.client(&origin).await.send_body(post("/v1/messages"), vec![0; 400]).await;
        assert_eq!(got.text(), "not so coded");
        assert_eq!(used(&standin.audit(1).await[0]), json!([null, 100, 0, null, true]));
    }
}

#[tokio::test]
async fn nothing_waits_for_the_count_and_a_stream_that_is_cut_is_estimated() {
    for is_cut_by_client in [true, false] {
        let (feeds, mut fed) = mpsc::unbounded_channel();
        let origin = Origin::streaming(Speaks::Http2, move |request| {
            let (feed, content) = fed_body();
            feeds.send((feed, request)).unwrap();
            async { Response::new(content) }
        })
        .await;
        let standin = counting(&origin, true).start().await;
        let mut client = standin.client_of(&origin.authority(), Speaks::Http2).await;
        // The request's body is neither JSON nor at its end.
        let (upload, content) = fed_body();
        upload.send(data("no JSON")).await.unwrap();
        let mut reply = client.begin(post("/v1/messages"), content).await.unwrap().into_body();
        let (feed, _request) = fed.recv().await.unwrap();
        for piece in [&START[..40], &START[40..], TEXT] {
            feed.send(data(piece)).await.unwrap();
            let frame = soon("an event", reply.frame()).await.unwrap().unwrap();
            assert_eq!(frame.into_data().unwrap(), piece);
        }
        if is_cut_by_client {
            drop((reply, upload, client));
        } else {
            feed.send(Err(std::io::ErrorKind::ConnectionReset.into())).await.unwrap();
        }
        assert_eq!(used(&standin.audit(1).await[0]), json!(["acme-1", 1500, 10, 0.0034, true]));
    }
}

#[tokio::test]
async fn a_call_with_no_reply_is_estimated_unless_it_never_left_or_was_turned_down() {
    let silent = Origin::raw(Speaks::Http1, async |stream| {
        let mut raw = Raw(stream);
        raw.head().await;
        raw.exactly(400).await;
    });
    let busy = Origin::replying(Speaks::Http1, |_| {
        Response::builder().status(529).body(body([START, END].concat())).unwrap()
    });
    let (silent, busy) = (silent.await, busy.await);
    let policy = "allow: [{ host: 'localhost:*', llm: { api: gemini } }]";
    let standin = Setup::policy(&format!("{policy}\n{PRICES}")).start().await;
    for host in [silent.authority(), busy.authority(), "localhost:1".to_owned()] {
        let mut client = standin.client_of(&host, Speaks::Http1).await;
        client.send_body(post("/v1/models/acme-2:generateContent"), vec![b' '; 400]).await;
    }
    let nothing = json!([null, null, null, null, null]);
    assert_eq!(
        standin.audit(3).await.iter().map(used).collect::<Vec<_>>(),
        [json!(["acme-2", 100, 0, 0.0002, true]), nothing.clone(), nothing]
    );
}

#[tokio::test]
async fn a_secret_that_is_echoed_as_the_model_reaches_no_log() {
    let reply = [START, END].concat().replace("acme-1", &format!("acme-{SECRET}"));
    let origin = Origin::replying(Speaks::Http1, move |_| Response::new(body(reply.clone()))).await;
    let standin = counting(&origin, true).start().await;
    standin.client(&origin).await.send(post("/v1/messages")).await;
    assert_eq!(used(&standin.audit(1).await[0]), json!([null, 1500, 50, 0.0038, null]));
}

#[tokio::test]
async fn a_long_reply_is_counted_in_flat_memory() {
    let origin = Origin::replying(Speaks::Http1, |_| {
        let (feed, content) = fed_body();
        tokio::spawn(async move {
            let text = std::iter::repeat_n("a".repeat(1 << 20), 96);
            let end = r#"","model":"acme-1","usage":{"input_tokens":7,"output_tokens":5}}"#;
            for piece in [r#"{"text":""#.to_owned()].into_iter().chain(text).chain([end.into()]) {
                feed.send(data(piece)).await.unwrap();
            }
        });
        Response::new(content)
    })
    .await;
    let standin = counting(&origin, false).start().await;
    let (mut client, before) = (standin.client(&origin).await, standin.peak_kib());
    let mut reply = client.begin(post("/v1/messages"), body("")).await.unwrap().into_body();
    while soon("a piece", reply.frame()).await.transpose().unwrap().is_some() {}
    assert_eq!(used(&standin.audit(1).await[0]), json!(["acme-1", 7, 5, 0.000_064, null]));
    assert!(standin.peak_kib() < before + (32 << 10));
}

#[tokio::test]
async fn each_call_on_a_websocket_is_counted_as_it_ends() {
    // Two calls, and the start of a third, under permessage-deflate.
    const FRAMES: &[u8] = include_bytes!("../../fuzz/seeds/usage_socket/deflated");
    let origin = Origin::raw(Speaks::Http1, async |stream| {
        let mut raw = Raw(stream);
        assert!(raw.head().await.contains("permessage-deflate"));
        raw.send(
            "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
        )
        .await;
        raw.send(FRAMES).await;
        raw.rest().await;
    })
    .await;
    let standin = counting(&origin, true).start().await;
    let offer = "Sec-WebSocket-Extensions: permessage-deflate\r\n";
    let (mut socket, _) = upgrade(&standin, &origin.authority(), offer).await;
    let mut got = vec![0; FRAMES.len()];
    soon("the frames", socket.0.read_exact(&mut got)).await.unwrap();
    assert_eq!((&got[..], output_tokens(&standin).await), (FRAMES, 100.0));
    drop(socket);
    assert_eq!(used(&standin.audit(1).await[0]), json!(["acme-1", 2000, 103, 0.00503, true]));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn run_says_what_its_calls_used_and_runs_lists_it() {
    use crate::harness::Ran;

    let origin = provider().await;
    let (setup, url) =
        (counting(&origin, true), format!("https://{}/v1/messages", origin.authority()));
    let mut run = setup.command("run");
    let ran =
        Ran::of(run.args(["--", "curl", "-sS", "--noproxy", "", "-d", "{}", &url, &url])).await;
    let said =
        "standin: model calls: 3000 tokens in (600 cached), 100 out, estimated cost $0.0076\n";
    assert!(ran.stderr.ends_with(said), "{ran:?}");

    let table = setup.scratch.run(&["runs"]).await.success();
    assert!(table.contains("TOKENS  EST.COST") && table.contains("3100    $0.0076"), "{table}");
    let listed = setup.scratch.run(&["runs", "--json"]).await.success();
    assert_eq!(
        used(&serde_json::from_str(&listed).unwrap()),
        json!([null, 3000, 100, 0.0076, null])
    );
}

#[tokio::test]
async fn a_price_that_is_not_one_is_refused_with_its_place() {
    for (entry, said) in [
        ("{ input: -1, output: 2 }", "US dollars for a million tokens"),
        ("{ input: .nan, output: 2 }", "US dollars for a million tokens"),
        ("{ input: 1 }", "output"),
        ("{ input: 1, output: 2, cached: 1 }", "cache_read"),
        ("3", "{ input: 3, output: 15 }"),
    ] {
        let message = Setup::policy(&format!("prices:\n  acme: {entry}")).refused().await;
        assert!(message.contains("policy.yaml:2") && message.contains(said), "{message}");
    }
}
