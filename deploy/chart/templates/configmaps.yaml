# The gateway follows these files, so a changed policy restarts no pod.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "standin.name" . }}-tenants
  {{- include "standin.metadata" . | nindent 2 }}
{{- with .Values.tenants }}
data:
  {{- range $name, $tenant := . }}
  {{- $text := $tenant.policy }}
  {{- if not (kindIs "string" $text) }}
    {{- $text = print (toYaml $text) "\n" }}
  {{- end }}
  {{ $name }}.yaml: {{ toJson $text }}
  {{- end }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "standin.name" . }}-trust
  {{- include "standin.metadata" . | nindent 2 }}
data:
  also.pem: {{ toJson .Values.ca.alsoTrust }}
  {{- with .Values.upstreamCA }}
  upstream.pem: {{ toJson . }}
  {{- end }}
