{{- $name := include "standin.name" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-metrics
  {{- include "standin.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # A replica that is draining still counts tokens.
  publishNotReadyAddresses: true
  selector:
    {{- include "standin.selector" . | nindent 4 }}
  ports:
    - { name: metrics, port: 9090, targetPort: metrics }

{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "standin.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  # The alerts look for the job `standin`.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "standin.selector" . | nindent 6 }}
  endpoints:
    - { port: metrics, path: /metrics, interval: {{ .Values.serviceMonitor.interval }} }
{{- end }}
