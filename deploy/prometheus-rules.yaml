# Alerts for standin. Scrape its --metrics address in a job named `standin`.
# Each keeps all of its target's labels, such as `pod` and `namespace`.
groups:
  - name: standin
    rules:
      # What each counter grew by in ten minutes. increase() misses all that came before the first
      # scrape, so a new series counts whole. Only ranges are read, since they outlast the sandbox,
      # and a failed scrape does not make an old series look new.
      - record: instance_reason:standin_requests:increase10m
        expr: >-
          sum without (decision, rule) (
            (max_over_time(standin_requests_total[10m])
              unless last_over_time(standin_requests_total[5m] offset 10m))
            or increase(standin_requests_total[10m])
          )
      - record: instance_service:standin_masked:increase10m
        expr: >-
          (max_over_time(standin_masked_total[10m])
            unless last_over_time(standin_masked_total[5m] offset 10m))
          or increase(standin_masked_total[10m])
      - record: instance_result:standin_policy_reloads:increase10m
        expr: >-
          (max_over_time(standin_policy_reloads_total[10m])
            unless last_over_time(standin_policy_reloads_total[5m] offset 10m))
          or increase(standin_policy_reloads_total[10m])
      - record: instance:standin_audit_lines_lost:increase10m
        expr: >-
          (max_over_time(standin_audit_lines_lost_total[10m])
            unless last_over_time(standin_audit_lines_lost_total[5m] offset 10m))
          or increase(standin_audit_lines_lost_total[10m])

      - alert: StandinDown
        expr: up{job="standin"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ or $labels.pod $labels.instance }} does not answer, so its sandbox may have no network."

      - alert: StandinAuditStuck
        expr: >-
          sum without (reason) (
            instance_reason:standin_requests:increase10m{reason="audit_unavailable"}
            or instance:standin_audit_lines_lost:increase10m
          ) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ or $labels.pod $labels.instance }} cannot write its audit log: free disk space, or read the pipe."

      - alert: StandinKeyMisused
        expr: instance_reason:standin_requests:increase10m{reason=~"misplaced_placeholder|foreign_credential"} > 0
        labels: { severity: warning }
        annotations:
          summary: "The sandbox of {{ or $labels.pod $labels.instance }} was refused for {{ $labels.reason }}: see `standin log --denied`."

      - alert: StandinSecretEchoed
        expr: instance_service:standin_masked:increase10m > 0
        labels: { severity: warning }
        annotations:
          summary: "A reply to {{ or $labels.pod $labels.instance }} held the secret of {{ $labels.service }}. It was masked, but a re-encoded echo would not be."

      - alert: StandinSecretUnavailable
        expr: instance_reason:standin_requests:increase10m{reason="secret_unavailable"} > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ or $labels.pod $labels.instance }} cannot get a secret: see `standin log --denied`."

      - alert: StandinReloadFailed
        expr: instance_result:standin_policy_reloads:increase10m{result="failure"} > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ or $labels.pod $labels.instance }} kept its old policy: run `standin check` on the new one."

      - alert: StandinManyRefusals
        expr: sum without (decision, reason, rule) (rate(standin_requests_total{decision="deny"}[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ or $labels.pod $labels.instance }} refuses over a request a second: see `standin suggest`."

      - alert: StandinUpstreamsFailing
        expr: >-
          sum without (kind) (rate(standin_upstream_errors_total[5m]))
          / sum without (decision, reason, rule) (rate(standin_requests_total{decision!="deny"}[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over a tenth of the requests that {{ or $labels.pod $labels.instance }} forwards fail: see `standin log`."
