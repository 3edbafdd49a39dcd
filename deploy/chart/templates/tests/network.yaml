{{- /*
The same probes run beside the gateway, where they must get through, and then as an agent in each
of the agents' namespaces, where they must not.
*/}}
{{- $name := include "standin.name" . }}
{{- range $namespace := prepend .Values.agents.namespaces .Release.Namespace }}
{{- $isAgent := ne $namespace $.Release.Namespace }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}-test-{{ ternary "agent" "control" $isAgent }}
  namespace: {{ quote $namespace }}
  {{- if and $isAgent $.Values.agents.podLabels }}
  labels: {{ toJson $.Values.agents.podLabels }}
  {{- end }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-weight: {{ ternary "1" "0" $isAgent | quote }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    {{- include "standin.podSecurity" $ | nindent 4 }}
  containers:
    - name: probe
      image: {{ quote $.Values.test.image }}
      command:
        - sh
        - -c
        {{- /* The kubelet reads $$ as $, and would otherwise expand $(NAME) itself. */}}
        - {{ $.Files.Get "network-test.sh" | replace "$" "$$" | toJson }}
      {{- if $isAgent }}
      env:
        - name: GATEWAY
          valueFrom:
            configMapKeyRef: { name: {{ $name }}, key: url }
      {{- end }}
      terminationMessagePolicy: FallbackToLogsOnError
      resources:
        requests: { cpu: 10m, memory: 16Mi }
        limits: { cpu: 100m, memory: 32Mi }
      securityContext:
        {{- include "standin.containerSecurity" $ | nindent 8 }}
{{- end }}
