{{- /* Mistakes in the values that the schema cannot put into words. */}}
{{- if has .Release.Namespace .Values.agents.namespaces }}
  {{- fail (printf "agents.namespaces names %s, where the keys are: run agents in another namespace" .Release.Namespace) }}
{{- end }}

{{- range $name, $tenant := .Values.tenants }}
  {{- $policy := $tenant.policy }}
  {{- if kindIs "string" $policy }}
    {{- $policy = fromYaml $policy }}
  {{- end }}
  {{- if $policy.Error }}
    {{- fail (printf "tenants.%s.policy is not a policy file: %s" $name $policy.Error) }}
  {{- end }}
  {{- if not (and $policy.clients (kindIs "slice" $policy.clients)) }}
    {{- fail (printf "tenants.%s.policy needs a list of clients, such as clients: [{ service_account: agents/%s }]" $name $name) }}
  {{- end }}
  {{- range $policy.clients }}
    {{- if and $.Values.networkPolicy.enabled (kindIs "map" .) .service_account }}
      {{- $namespace := toString .service_account | splitList "/" | first | trim }}
      {{- if not (has $namespace $.Values.agents.namespaces) }}
        {{- fail (printf "tenant %s has a client in the namespace %s, whose pods could reach anything but the gateway: add it to agents.namespaces" $name $namespace) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}

{{- with .Values.counters }}
  {{- if and .url (not (regexMatch "^(redis|valkey)s?://." .url)) }}
    {{- fail "counters.url must be like redis://valkey:6379 or rediss://valkey:6379" }}
  {{- end }}
  {{- if regexMatch "://[^/]*:.*@" .url }}
    {{- fail "counters.url holds a password, which would show in the pod's description: put it in a Secret, and name that in counters.passwordSecret" }}
  {{- end }}
  {{- if and (not .url) (or .passwordSecret .caSecret) }}
    {{- fail "counters has a Secret and no store: set counters.url" }}
  {{- end }}
{{- end }}

{{- if ne (empty .Values.tls.existingSecret) (empty .Values.tls.ca) }}
  {{- fail "tls.existingSecret and tls.ca go together: agents are given tls.ca to check that Secret's certificate" }}
{{- end }}

{{- with .Values.autoscaling }}
  {{- if and .enabled (gt (int .minReplicas) (int .maxReplicas)) }}
    {{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
  {{- end }}
{{- end }}
