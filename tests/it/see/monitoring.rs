//! The dashboard and the alert rules in `deploy/`, against a real Prometheus that scrapes standin.

use std::{collections::BTreeSet, fs::File};

use http::Response;
use serde_json::{Value, json};
use tokio::{net::TcpStream, process::Child};

use crate::harness::{Origin, Ran, Raw, SECRET, Setup, Speaks, Standin, body, eventually, get};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");

struct Prometheus {
    port: u16,
    _server: Child,
}

impl Prometheus {
    async fn scraping(standin: &Standin) -> Self {
        let scratch = standin.scratch();
        let config = json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
            "rule_files": [format!("{DEPLOY}/prometheus-rules.yaml")],
            "scrape_configs": [{
                "job_name": "standin",
                "static_configs": [{ "targets": [standin.metrics_address] }],
            }],
        });
        scratch.write("prometheus.yaml", config.to_string());
        let mut command = scratch.command("prometheus");
        command.args(["--config.file=prometheus.yaml", "--storage.tsdb.path=series"]);
        command.arg("--web.listen-address=127.0.0.1:0");
        let server = command.stderr(File::create(scratch.path("said")).unwrap()).spawn().unwrap();
        let port = eventually("Prometheus to be ready", async || {
            let said =
                Some(scratch.read("said")).filter(|said| said.contains("Server is ready"))?;
            let (_, after) = said.split_once("\"Listening on\" address=127.0.0.1:")?;
            after.split_whitespace().next()?.parse().ok()
        });
        Self { port: port.await, _server: server }
    }

    /// Waits until the query gives a number, and gives its series.
    async fn answer(&self, query: &str) -> Vec<Value> {
        let encoded: String = url::form_urlencoded::byte_serialize(query.as_bytes()).collect();
        eventually(query, async || {
            let stream = TcpStream::connect(("127.0.0.1", self.port)).await.unwrap();
            let mut client = Raw(stream).http(Speaks::Plain, "prometheus").await;
            let got = client.send(get(&format!("/api/v1/query?query={encoded}"))).await;
            assert_eq!(got.status, 200, "{query}: {}", got.text());
            let reply: Value = serde_json::from_slice(&got.body).unwrap();
            let series = reply["data"]["result"].as_array().unwrap().clone();
            series.iter().any(|one| one["value"][1] != "NaN").then_some(series)
        })
        .await
    }
}

/// The text under each `expr` key, at any depth.
fn expressions(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(expressions).collect(),
        Value::Object(map) if map.contains_key("expr") => vec![map["expr"].as_str().unwrap()],
        Value::Object(map) => map.values().flat_map(expressions).collect(),
        _ => Vec::new(),
    }
}

fn deployed(name: &str) -> Value {
    serde_yaml::from_reader(File::open(format!("{DEPLOY}/{name}")).unwrap()).unwrap()
}

/// Causes one of each thing that standin counts.
async fn exercise(standin: &Standin, origin: &Origin) {
    let mut client = standin.client(origin).await;
    let keyed = || get("/").header("authorization", standin.bearer());
    assert_eq!(client.send(keyed()).await.text(), "*".repeat(SECRET.len()));
    let foreign = client.send(get("/").header("authorization", "Bearer other")).await;
    assert_eq!(foreign.outcome(), (403, "foreign_credential"));
    // A secret's file is not read again at once.
    eventually("the secret to be missed", async || {
        let lost = get("/").header("authorization", standin.variable("LOST").unwrap());
        (client.send(lost).await.outcome() == (403, "secret_unavailable")).then_some(())
    })
    .await;
    let mut closed = standin.client_of("localhost:1", Speaks::Http1).await;
    assert_eq!(closed.send(get("/")).await.status, 502);
    standin.reload("allow: 7").await.failure(2);
}

#[tokio::test]
#[ignore = "needs Prometheus: run .ci/monitoring"]
async fn every_query_finds_data_and_real_events_fire_their_alerts() {
    let origin = Origin::replying(Speaks::Http1, |_| Response::new(body(SECRET))).await;
    let host = origin.authority();
    let setup = Setup::policy(&format!(
        "allow: ['localhost:1']
credentials:
  - {{ service: api, env: API_KEY, inject: [{{ host: '{host}', llm: {{ api: openai }} }}] }}
  - {{ service: lost, env: LOST, from: {{ file: lost }}, inject: ['{host}'] }}"
    ));
    let lost = setup.scratch.write("lost", "made-up-key");
    let standin = setup.start().await;
    std::fs::remove_file(lost).unwrap();
    // Before the first scrape, so that Prometheus sees no counter at zero.
    exercise(&standin, &origin).await;
    let prometheus = Prometheus::scraping(&standin).await;

    let page = standin.scratch().write("metrics", standin.admin("/metrics").await.body);
    let mut lint = standin.scratch().command("promtool");
    Ran::of(lint.args(["check", "metrics"]).stdin(File::open(page).unwrap())).await.success();

    let firing =
        prometheus.answer(r#"ALERTS and on() count(ALERTS{alertstate="firing"}) > 3"#).await;
    let firing = firing.iter().filter(|alert| alert["metric"]["alertstate"] == "firing");
    let names: BTreeSet<_> =
        firing.filter_map(|alert| alert["metric"]["alertname"].as_str()).collect();
    assert_eq!(
        Vec::from_iter(names),
        [
            "StandinKeyMisused",
            "StandinReloadFailed",
            "StandinSecretEchoed",
            "StandinSecretUnavailable"
        ]
    );

    // A rate needs each series to grow after it was first scraped.
    exercise(&standin, &origin).await;
    let (dashboard, rules) =
        (deployed("grafana-dashboard.json"), deployed("prometheus-rules.yaml"));
    let (panels, rules) = (expressions(&dashboard), expressions(&rules));
    assert!(panels.len() >= dashboard["panels"].as_array().unwrap().len() && !rules.is_empty());
    for query in panels {
        let query = query.replace("$__rate_interval", "1m");
        prometheus.answer(&query.replace("$instance", ".*")).await;
    }
    // Without its threshold, an alert's query has data even though all is well.
    for rule in rules {
        let threshold = [" > ", " == "].iter().find_map(|operator| rule.rfind(operator));
        prometheus.answer(&rule[..threshold.unwrap_or(rule.len())]).await;
    }
}
