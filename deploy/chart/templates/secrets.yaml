{{- if not .Values.ca.existingSecret }}
{{- $data := include "standin.kept" (dict "root" . "part" "ca") | fromJson }}
{{- if not $data }}
  {{- /* Some trust stores mix up roots that share a subject. */}}
  {{- $ca := genCAWithKey (print "standin CA " (randAlphaNum 8)) 3650 (genPrivateKey "ecdsa") }}
  {{- $data = dict "tls.crt" (b64enc $ca.Cert) "tls.key" (b64enc $ca.Key) }}
{{- end }}
---
{{ include "standin.keptSecret" (dict "root" . "part" "ca" "data" $data) }}
{{- end }}

{{- if not .Values.seed.existingSecret }}
{{- $data := include "standin.kept" (dict "root" . "part" "seed") | fromJson }}
{{- $data = $data | default (dict "seed" (randBytes 32 | sha256sum | b64enc)) }}
---
{{ include "standin.keptSecret" (dict "root" . "part" "seed" "data" $data) }}
{{- end }}
