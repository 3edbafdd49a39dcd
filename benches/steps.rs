//! The steps of a request, each alone: `cargo bench --bench steps`.

use std::{hint::black_box, time::SystemTime};

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use http::{Request, request::Parts};
use standin::internals::{Ca, Host, Leaves, LoadedPolicy, Masker, Meter, Stage};

const SECRET: &str = "sk-benchmark-4f9c2b7e1a6d8035c9e2f47b1d6a3c58";

/// Hosts, wildcards and paths on one host in equal parts, and credentials for hosts of their own.
fn subject(rules: usize, credentials: usize) -> LoadedPolicy {
    let rule = |n| match n % 4 {
        0 => format!("  - host-{n}.example\n"),
        1 => format!("  - '*.host-{n}.example'\n"),
        2 => format!("  - '**.host-{n}.example'\n"),
        _ => format!("  - {{ host: wiki.example, methods: [GET], paths: ['/teams/{n}/**'] }}\n"),
    };
    let credential =
        |n| format!("  - {{ service: s{n}, env: KEY_{n}, inject: [api-{n}.example] }}\n");
    let (allow, services): (String, String) =
        ((0..rules).map(rule).collect(), (0..credentials).map(credential).collect());
    LoadedPolicy::new(&format!("allow:\n{allow}credentials:\n{services}"), &|_| {
        Some(SECRET.to_owned())
    })
    .unwrap()
}

fn head(url: &str, key: &str) -> Parts {
    let request = Request::get(url)
        .header("authorization", format!("Bearer {key}"))
        .header("user-agent", "benchmark/1");
    request.header("accept", "application/json").body(()).unwrap().into_parts().0
}

fn verdict(criterion: &mut Criterion) {
    for rules in [20, 20_000] {
        let subject = subject(rules, 1);
        for (name, url) in [
            ("wildcard", "https://a.b.host-6.example/"),
            ("path", "https://wiki.example/teams/7/page"),
            ("refused", "https://evil.example/"),
        ] {
            let head = head(url, "none");
            assert_eq!(subject.permit(&head).is_some(), name != "refused");
            criterion.bench_function(&format!("verdict/{name}/{rules} rules"), |bench| {
                bench.iter(|| subject.permit(black_box(&head)).is_some())
            });
        }
    }
}

fn swap(criterion: &mut Criterion) {
    for credentials in [1, 100] {
        let subject = subject(20, credentials);
        let head = head("https://api-0.example/v1/chat", subject.placeholder(0));
        let permit = subject.permit(&head).unwrap();
        let swapped = || subject.swap(&permit, head.clone()).unwrap();
        assert_eq!(swapped().headers["authorization"], format!("Bearer {SECRET}"));
        criterion.bench_function(&format!("swap/{credentials} credentials"), |bench| {
            bench.iter(swapped)
        });
    }
}

fn masking(criterion: &mut Criterion) {
    let subject = subject(0, 1);
    let mut masker: Masker =
        subject.masker(&subject.permit(&head("https://api-0.example/", "none")).unwrap()).unwrap();
    let mut group = criterion.benchmark_group("masking");
    for size in [100, 64 << 10] {
        let text =
            Bytes::from_iter(include_bytes!("../LICENSE").iter().copied().cycle().take(size));
        group.throughput(Throughput::Bytes(size as u64));
        group.bench_function(BenchmarkId::from_parameter(size), |bench| {
            bench.iter(|| masker.push(text.clone()))
        });
    }
}

/// One event of a stream, as each provider writes it, and then all of a short call.
fn counting(criterion: &mut Criterion) {
    const ANTHROPIC: &str = r#"{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" a few words"}}"#;
    const CHAT: &str = r#"{"id":"chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG","object":"chat.completion.chunk","created":1741570283,"model":"gpt-4o-2024-08-06","service_tier":"default","system_fingerprint":"fp_fc9f1d7035","choices":[{"index":0,"delta":{"content":" token"},"logprobs":null,"finish_reason":null}],"usage":null}"#;
    const RESPONSES: &str = r#"{"type":"response.output_text.delta","sequence_number":12,"item_id":"msg_67c9fdcf37fc8190ba82116e33fb28c5","output_index":0,"content_index":0,"delta":" token","logprobs":[]}"#;
    const GEMINI: &str = r#"{"candidates": [{"content": {"parts": [{"text": " a whole sentence, as Gemini sends them."}],"role": "model"},"index": 0}],"usageMetadata": {"promptTokenCount": 9,"candidatesTokenCount": 40,"totalTokenCount": 49},"modelVersion": "gemini-2.5-flash"}"#;
    const CALL: &str = r#"{"model":"claude-sonnet-4-5","content":[{"type":"text","text":"Hello"}],"usage":{"input_tokens":9,"output_tokens":4}}"#;

    let meter = || Meter::new("api.anthropic.com", "/v1/messages", Default::default(), || 0);
    for (name, json) in
        [("anthropic", ANTHROPIC), ("chat", CHAT), ("responses", RESPONSES), ("gemini", GEMINI)]
    {
        let (mut meter, event) = (meter(), Bytes::from(format!("data: {json}\n\n")));
        criterion.bench_function(&format!("counting/event/{name}"), |bench| {
            bench.iter(|| meter.push(event.clone()))
        });
    }
    criterion.bench_function("counting/call", |bench| {
        bench.iter(|| {
            let mut meter = meter();
            meter.on_usage(|usage| assert!(usage.usd.is_some()));
            meter.sending();
            meter.push(Bytes::from_static(CALL.as_bytes())).and_then(|_| meter.finish())
        })
    });
}

fn leaves(criterion: &mut Criterion) {
    let now = SystemTime::now();
    let pem = Ca::generate(now).unwrap();
    let leaves = Leaves::new(Ca::from_pem(&pem, &pem, now).unwrap()).unwrap();
    let mut hosts = (0..).map(|n| Host::parse(&format!("host-{n}.example")).unwrap());
    let known = hosts.next().unwrap();
    criterion
        .bench_function("leaf/cached", |bench| bench.iter(|| leaves.config(&known, now).unwrap()));
    criterion.bench_function("leaf/issued", |bench| {
        bench.iter(|| leaves.config(&hosts.next().unwrap(), now).unwrap())
    });
}

criterion_group!(steps, verdict, swap, masking, counting, leaves);
criterion_main!(steps);
