//! Prometheus metrics. Every label value comes from the policy or from this program, never from a
//! client, so the sandbox cannot add series.

use std::{collections::BTreeMap, time::Duration};

use prometheus::{
    CounterVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry,
    TextEncoder, core::Collector, proto::MetricFamily,
};

use super::Line;
use crate::usage::{Tokens, Usage, Usd};

/// In seconds. A model call can take minutes.
const BUCKETS: [f64; 12] =
    [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 1800.0];

pub struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    injections: IntCounterVec,
    tokens: IntCounterVec,
    spend: CounterVec,
    duration: Histogram,
    bytes_up: IntCounter,
    bytes_down: IntCounter,
    pub masked: IntCounterVec,
    pub upstream_errors: IntCounterVec,
    pub connections: IntGauge,
    pub reloads_succeeded: IntCounter,
    pub reloads_failed: IntCounter,
    pub audit_lines_lost: IntCounter,
}

fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<C>,
) -> C {
    let metric = metric.expect("the name and labels are valid");
    registry.register(Box::new(metric.clone())).expect("each name is used once");
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new(Registry::new())
    }
}

impl Metrics {
    /// Each of its series has the label `tenant`.
    pub fn of_tenant(name: &str) -> Self {
        let labels = [("tenant".to_owned(), name.to_owned())].into();
        Self::new(Registry::new_custom(None, Some(labels)).expect("the label is valid"))
    }

    fn new(registry: Registry) -> Self {
        let counters = |name, help, labels| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let bytes = counters(
            "standin_bytes_total",
            "Body and tunnel bytes of finished requests.",
            &["direction"],
        );
        let reloads =
            counters("standin_policy_reloads_total", "Attempts to reload the policy.", &["result"]);
        let duration = HistogramOpts::new(
            "standin_request_duration_seconds",
            "Time from a request's head to its reply's end.",
        );
        let spend = Opts::new("standin_spend_usd_total", "Estimated cost of model calls.");
        Self {
            requests: counters(
                "standin_requests_total",
                "Finished requests and tunnels.",
                &["decision", "reason", "rule"],
            ),
            injections: counters(
                "standin_injections_total",
                "Requests that were given a secret.",
                &["service"],
            ),
            tokens: counters(
                "standin_tokens_total",
                "Tokens of model calls.",
                &["service", "kind"],
            ),
            spend: register(&registry, CounterVec::new(spend, &["service"])),
            masked: counters(
                "standin_masked_total",
                "Secrets overwritten in replies.",
                &["service"],
            ),
            upstream_errors: counters(
                "standin_upstream_errors_total",
                "Failures to reach or read an upstream.",
                &["kind"],
            ),
            duration: register(&registry, Histogram::with_opts(duration.buckets(BUCKETS.into()))),
            connections: register(
                &registry,
                IntGauge::new("standin_connections_active", "Open client connections."),
            ),
            audit_lines_lost: register(
                &registry,
                IntCounter::new(
                    "standin_audit_lines_lost_total",
                    "Lines dropped while the audit log was stuck.",
                ),
            ),
            bytes_up: bytes.with_label_values(&["up"]),
            bytes_down: bytes.with_label_values(&["down"]),
            reloads_succeeded: reloads.with_label_values(&["success"]),
            reloads_failed: reloads.with_label_values(&["failure"]),
            registry,
        }
    }

    pub(super) fn count(&self, line: &Line<'_>, duration: Duration) {
        let (reason, rule) = (line.reason.as_deref(), line.rule.as_deref());
        self.requests
            .with_label_values(&[line.decision.as_str(), reason.unwrap_or(""), rule.unwrap_or("")])
            .inc();
        for service in line.services.iter() {
            self.injections.with_label_values(&[service]).inc();
        }
        self.duration.observe(duration.as_secs_f64());
        self.bytes_up.inc_by(line.bytes_up);
        self.bytes_down.inc_by(line.bytes_down);
    }

    pub(super) fn count_call(&self, service: &str, usage: &Usage) {
        self.add_tokens(service, usage.tokens, usage.usd.unwrap_or_default());
    }

    fn add_tokens(&self, service: &str, tokens: Tokens, usd: Usd) {
        for (kind, count) in [
            ("input", tokens.input),
            ("output", tokens.output),
            ("cache_read", tokens.cache_read),
            ("cache_write", tokens.cache_write),
        ] {
            self.tokens.with_label_values(&[service, kind]).inc_by(count);
        }
        self.spend.with_label_values(&[service]).inc_by(usd.dollars());
    }

    /// Starts a service's series at zero, or `increase()` would miss its first event.
    pub fn announce(&self, service: &str) {
        self.injections.with_label_values(&[service]);
        self.masked.with_label_values(&[service]);
    }

    /// Likewise for a model provider's.
    pub fn announce_calls(&self, service: &str) {
        self.add_tokens(service, Tokens::default(), Usd::default());
    }

    /// The text format has all the series of one name together.
    pub fn text_of_all<'a>(all: impl Iterator<Item = &'a Self>) -> String {
        let mut families = BTreeMap::<String, MetricFamily>::new();
        for mut family in all.flat_map(|metrics| metrics.registry.gather()) {
            match families.get_mut(family.name()) {
                Some(known) => known.mut_metric().extend(family.take_metric()),
                None => drop(families.insert(family.name().to_owned(), family)),
            }
        }
        TextEncoder::new()
            .encode_to_string(&Vec::from_iter(families.into_values()))
            .unwrap_or_default()
    }

    pub fn text(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
