{{/* Short enough for the longest suffix to fit a Service's name. */}}
{{- define "standin.name" -}}
{{ .Release.Name | replace "." "-" | trunc 45 | trimSuffix "-" }}-gateway
{{- end }}

{{/* What the listener's certificate is for. Agents check the name, and never resolve it. */}}
{{- define "standin.host" -}}
{{ include "standin.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "standin.selector" -}}
app.kubernetes.io/name: standin
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: gateway
{{- end }}

{{- define "standin.labels" -}}
{{ include "standin.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "standin.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "standin.labels" . | nindent 2 }}
{{- end }}

{{/* What Pod Security's `restricted` asks of a pod, and of a container. */}}
{{- define "standin.podSecurity" -}}
{{- $context := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") -}}
{{ merge (deepCopy (.Values.podSecurityContext | default dict)) $context | toYaml }}
{{- end }}

{{- define "standin.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: { drop: [ALL] }
{{- end }}

{{/*
The Service's address must be known before the Service exists, since the same install tells it to
the agents. Kubernetes hands out the low end of its range last, so a free address there stays free.
*/}}
{{- define "standin.clusterIP" -}}
{{- $address := .Values.service.clusterIP }}
{{- if not $address }}
  {{- $address = lookup "v1" "Service" .Release.Namespace (include "standin.name" .) | dig "spec" "clusterIP" "" }}
{{- end }}
{{- if not $address }}
  {{- with lookup "v1" "Service" "default" "kubernetes" | dig "spec" "clusterIP" "" }}
    {{- $taken := list }}
    {{- range (lookup "v1" "Service" "" "").items }}
      {{- $taken = concat $taken (.spec.clusterIPs | default list) }}
    {{- end }}
    {{- $last := regexFind "[0-9]+$" . }}
    {{- $prefix := trimSuffix $last . }}
    {{- /* The tenth address is left for the cluster's DNS. */}}
    {{- range untilStep (add $last 10 | int) 255 1 }}
      {{- if not (or $address (has (print $prefix .) $taken)) }}
        {{- $address = print $prefix . }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if and (not $address) .Values.agents.namespaces }}
  {{- fail "agents have no DNS and must be told the gateway's address, which cannot be picked without asking the cluster: set service.clusterIP to a free address in the cluster's range for Services" }}
{{- end }}
{{- $address }}
{{- end }}

{{/* One of the Secrets that the chart makes once: its entries so far, if any. */}}
{{- define "standin.kept" -}}
{{ lookup "v1" "Secret" .root.Release.Namespace (print (include "standin.name" .root) "-" .part) | dig "data" dict | toJson }}
{{- end }}

{{- define "standin.keptSecret" -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "standin.name" .root }}-{{ .part }}
  {{- include "standin.metadata" .root | nindent 2 }}
  annotations:
    # Running sandboxes depend on it, so it outlasts an uninstall too.
    helm.sh/resource-policy: keep
data:
  {{- toYaml .data | nindent 2 }}
{{- end }}
