//! The steps of a request, each alone: `cargo bench --bench steps`.

use std::{hint::black_box, time::SystemTime};

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use http::{Request, request::Parts};
use standin::internals::{Ca, Host, Leaves, LoadedPolicy, Masker};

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

criterion_group!(steps, verdict, swap, masking, leaves);
criterion_main!(steps);
