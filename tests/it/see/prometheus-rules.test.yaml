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
