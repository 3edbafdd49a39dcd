# For `promtool test rules`. Each alert fires for the instance `bad`, and none for `good`.
rule_files: [../../../deploy/prometheus-rules.yaml]
tests:
  - name: lasting trouble
    interval: 1m
    input_series:
      - { series: 'up{job="standin", instance="bad"}', values: 1x10 0x10 }
      - { series: 'up{job="standin", instance="good"}', values: 1x19 0 }
      - { series: 'standin_requests_total{instance="bad", decision="deny"}', values: 0+90x20 }
      - { series: 'standin_requests_total{instance="good", decision="deny"}', values: 0+30x20 }
      - { series: 'standin_requests_total{instance="bad", decision="allow"}', values: 0+50x20 }
      - { series: 'standin_requests_total{instance="good", decision="allow"}', values: 0+200x20 }
      - { series: 'standin_upstream_errors_total{instance="bad"}', values: 0+10x20 }
      - { series: 'standin_upstream_errors_total{instance="good"}', values: 0+10x20 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="StandinDown", instance="bad"}', value: 1 }
          - { labels: '{alertname="StandinManyRefusals", instance="bad"}', value: 1 }
          - { labels: '{alertname="StandinUpstreamsFailing", instance="bad"}', value: 1 }

  - name: single events, which fire the first time and pass after ten minutes
    interval: 1m
    input_series:
      - { series: 'standin_requests_total{instance="bad", reason="misplaced_placeholder"}', values: _x15 1x20 }
      - { series: 'standin_requests_total{instance="bad", reason="foreign_credential"}', values: 1x14 2x20 }
      - { series: 'standin_requests_total{instance="bad", reason="secret_unavailable"}', values: _x15 1x20 }
      - { series: 'standin_requests_total{instance="bad", reason="audit_unavailable"}', values: _x15 1x20 }
      - { series: 'standin_requests_total{instance="good", reason="host_not_allowed"}', values: _x15 1x20 }
      - { series: 'standin_audit_lines_lost_total{instance="lossy"}', values: 0x14 1x20 }
      - { series: 'standin_audit_lines_lost_total{instance="good"}', values: 0x35 }
      - { series: 'standin_masked_total{instance="bad", service="api"}', values: 0x14 1x20 }
      - { series: 'standin_masked_total{instance="good", service="api"}', values: 0x35 }
      - { series: 'standin_policy_reloads_total{instance="bad", result="failure"}', values: 0x14 1x20 }
      - { series: 'standin_policy_reloads_total{instance="good", result="success"}', values: 0x14 1x20 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="StandinAuditStuck", instance="bad"}', value: 1 }
          - { labels: '{alertname="StandinAuditStuck", instance="lossy"}', value: 1 }
          - { labels: '{alertname="StandinKeyMisused", instance="bad"}', value: 2 }
          - { labels: '{alertname="StandinReloadFailed", instance="bad"}', value: 1 }
          - { labels: '{alertname="StandinSecretEchoed", instance="bad"}', value: 1 }
          - { labels: '{alertname="StandinSecretUnavailable", instance="bad"}', value: 1 }
      - { expr: ALERTS, eval_time: 30m, exp_samples: [] }

  - name: a sandbox that is scraped once, after its events, alerts for ten minutes under its pod's name
    interval: 1m
    input_series:
      - { series: 'standin_requests_total{instance="a", namespace="team", pod="coder", reason="foreign_credential"}', values: _x20 1 stale }
      - { series: 'standin_requests_total{instance="a", namespace="team", pod="coder", reason="secret_unavailable"}', values: _x20 1 stale }
      - { series: 'standin_audit_lines_lost_total{instance="a", namespace="team", pod="coder"}', values: _x20 1 stale }
      - { series: 'standin_masked_total{instance="a", namespace="team", pod="coder", service="api"}', values: _x20 1 stale }
      - { series: 'standin_policy_reloads_total{instance="a", namespace="team", pod="coder", result="failure"}', values: _x20 1 stale }
      - { series: 'standin_masked_total{instance="good", service="api"}', values: _x20 0 stale }
    promql_expr_test:
      - expr: &firing count by (alertname, namespace, pod) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: &events
          - { labels: '{alertname="StandinAuditStuck", namespace="team", pod="coder"}', value: 1 }
          - { labels: '{alertname="StandinKeyMisused", namespace="team", pod="coder"}', value: 1 }
          - { labels: '{alertname="StandinReloadFailed", namespace="team", pod="coder"}', value: 1 }
          - { labels: '{alertname="StandinSecretEchoed", namespace="team", pod="coder"}', value: 1 }
          - { labels: '{alertname="StandinSecretUnavailable", namespace="team", pod="coder"}', value: 1 }
      - { expr: *firing, eval_time: 29m, exp_samples: *events }
      - { expr: ALERTS, eval_time: 31m, exp_samples: [] }
    alert_rule_test:
      - alertname: StandinSecretEchoed
        eval_time: 25m
        exp_alerts:
          - exp_labels: { instance: a, namespace: team, pod: coder, service: api, severity: warning }
            exp_annotations:
              summary: A reply to coder held the secret of api. It was masked, but a re-encoded echo would not be.

  - name: lasting trouble keeps the pod's name
    interval: 1m
    input_series:
      - { series: 'up{instance="a", namespace="team", pod="coder", job="standin"}', values: 0x20 }
      - { series: 'standin_requests_total{instance="a", namespace="team", pod="coder", decision="deny", reason="read_only", rule="r"}', values: 0+90x20 }
      - { series: 'standin_requests_total{instance="a", namespace="team", pod="coder", decision="allow", rule="r"}', values: 0+50x20 }
      - { series: 'standin_upstream_errors_total{instance="a", namespace="team", pod="coder", kind="dial"}', values: 0+10x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="StandinDown", namespace="team", pod="coder"}', value: 1 }
          - { labels: '{alertname="StandinManyRefusals", namespace="team", pod="coder"}', value: 1 }
          - { labels: '{alertname="StandinUpstreamsFailing", namespace="team", pod="coder"}', value: 1 }

  - name: a failed scrape or a restart does not bring an old event back
    interval: 1m
    input_series:
      - { series: 'standin_requests_total{instance="a", namespace="team", pod="coder", reason="foreign_credential"}', values: 1x20 stale 1x30 }
      - { series: 'standin_masked_total{instance="a", namespace="team", pod="coder", service="api"}', values: 3x20 0x30 }
    promql_expr_test:
      - { expr: "count_over_time(ALERTS[30m])", eval_time: 45m, exp_samples: [] }
