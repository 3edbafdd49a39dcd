{{- /* How agents find and recognise the gateway. It is one file, so that each value is made once. */}}
{{- $name := include "standin.name" . }}
{{- $address := include "standin.clusterIP" . }}
{{- $trusted := .Values.tls.ca }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  {{- include "standin.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $address }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector:
    {{- include "standin.selector" . | nindent 4 }}
  ports:
    - { name: proxy, port: {{ .Values.service.port }}, targetPort: proxy }

{{- if not .Values.tls.existingSecret }}
{{- $data := include "standin.kept" (dict "root" . "part" "tls") | fromJson }}
{{- if not $data }}
  {{- /* This CA signs one certificate, and its key is not kept. */}}
  {{- $ca := genCAWithKey (print $name " listener CA") 3650 (genPrivateKey "ecdsa") }}
  {{- $own := genSignedCertWithKey $name nil (list (include "standin.host" .)) 3650 $ca (genPrivateKey "ecdsa") }}
  {{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) }}
{{- end }}
{{- $trusted = get $data "ca.crt" | b64dec }}
---
{{ include "standin.keptSecret" (dict "root" . "part" "tls" "data" $data) }}
{{- end }}

{{- range .Values.agents.namespaces }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ quote . }}
  labels:
    {{- include "standin.labels" $ | nindent 4 }}
data:
  url: "https://{{ contains ":" $address | ternary (printf "[%s]" $address) $address }}:{{ $.Values.service.port }}"
  name: {{ include "standin.host" $ | quote }}
  ca.pem: {{ quote $trusted }}
{{- end }}
