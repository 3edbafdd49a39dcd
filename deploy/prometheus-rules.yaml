# Alerts for standin. Scrape its --metrics address in a job named `standin`.
groups:
  - name: standin
    rules:
      # A series begins at its first request, which increase() alone would miss.
      - record: instance_reason:standin_requests:increase10m
        expr: >-
          sum by (instance, reason) (
            (standin_requests_total unless standin_requests_total offset 10m)
            or increase(standin_requests_total[10m])
          )

      - alert: StandinDown
        expr: up{job="standin"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer, so its sandbox may have no network."

      - alert: StandinAuditStuck
        expr: >-
          sum by (instance) (
            instance_reason:standin_requests:increase10m{reason="audit_unavailable"}
            or increase(standin_audit_lines_lost_total[10m])
          ) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write its audit log: free disk space, or read the pipe."

      - alert: StandinKeyMisused
        expr: instance_reason:standin_requests:increase10m{reason=~"misplaced_placeholder|foreign_credential"} > 0
        labels: { severity: warning }
        annotations:
          summary: "The sandbox of {{ $labels.instance }} was refused for {{ $labels.reason }}: see `standin log --denied`."

      - alert: StandinSecretEchoed
        expr: increase(standin_masked_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A reply held the secret of {{ $labels.service }}. It was masked, but a re-encoded echo would not be."

      - alert: StandinSecretUnavailable
        expr: instance_reason:standin_requests:increase10m{reason="secret_unavailable"} > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot get a secret: see `standin log --denied`."

      - alert: StandinReloadFailed
        expr: increase(standin_policy_reloads_total{result="failure"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} kept its old policy: run `standin check` on the new one."

      - alert: StandinManyRefusals
        expr: sum by (instance) (rate(standin_requests_total{decision="deny"}[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses over a request a second: see `standin suggest`."

      - alert: StandinUpstreamsFailing
        expr: >-
          sum by (instance) (rate(standin_upstream_errors_total[5m]))
          / sum by (instance) (rate(standin_requests_total{decision!="deny"}[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over a tenth of the requests that {{ $labels.instance }} forwards fail: see `standin log`."
