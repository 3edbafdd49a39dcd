{{- if .Values.networkPolicy.enabled }}
{{- $name := include "standin.name" . }}
{{- $agents := .Values.agents }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  {{- include "standin.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "standin.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- /* A rule with an empty `from` would admit everyone. */}}
    {{- if or $agents.namespaces .Values.networkPolicy.extraClients }}
    - ports: [{ protocol: TCP, port: 19998 }]
      from:
        {{- range $agents.namespaces }}
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: {{ quote . }} }
          podSelector: {{ empty $agents.podLabels | ternary dict (dict "matchLabels" $agents.podLabels) | toJson }}
        {{- end }}
        {{- range .Values.networkPolicy.extraClients }}
        - {{ toJson . }}
        {{- end }}
    {{- end }}
    - ports: [{ protocol: TCP, port: 9090 }]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}

{{- range $agents.namespaces }}
---
# No DNS, since a query carries data out. Nothing comes in, since a reply does too.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-only
  namespace: {{ quote . }}
  labels:
    {{- include "standin.labels" $ | nindent 4 }}
spec:
  podSelector: {{ empty $agents.podLabels | ternary dict (dict "matchLabels" $agents.podLabels) | toJson }}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{ protocol: TCP, port: 19998 }]
      to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: {{ quote $.Release.Namespace }} }
          podSelector:
            matchLabels:
              {{- include "standin.selector" $ | nindent 14 }}
{{- end }}
{{- end }}
