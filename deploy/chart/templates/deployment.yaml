{{- $name := include "standin.name" . }}
{{- $counters := .Values.counters }}
{{- $everywhere := include "standin.clusterIP" . | contains ":" | ternary "[::]" "0.0.0.0" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  {{- include "standin.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
  selector:
    matchLabels:
      {{- include "standin.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "standin.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* Roots for upstreams are read only at the start. */}}
        {{- merge (dict "checksum/upstream-ca" (sha256sum .Values.upstreamCA)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.drainSeconds 15 }}
      securityContext:
        {{- include "standin.podSecurity" . | nindent 8 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "standin.selector" $ | nindent 14 }}
        {{- end }}
      {{- range $key, $value := merge (pick .Values "affinity" "nodeSelector" "priorityClassName" "tolerations") (dict "imagePullSecrets" .Values.image.pullSecrets) }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}

      containers:
        - name: gateway
          {{- with .Values.image }}
          image: {{ print .repository (empty .digest | ternary (print ":" (.tag | default $.Chart.AppVersion)) (print "@" .digest)) | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - gateway
            - --tenants=/etc/standin/tenants
            - --keys=/etc/standin/keys
            - --listen={{ $everywhere }}:19998
            - --metrics={{ $everywhere }}:9090
            - --tls-cert=/etc/standin/tls/tls.crt
            - --tls-key=/etc/standin/tls/tls.key
            - --ca-cert=/etc/standin/ca/tls.crt
            - --ca-key=/etc/standin/ca/tls.key
            - --ca-also=/etc/standin/trust/also.pem
            - --seed-file=/etc/standin/seed/seed
            # A folder of its own making, since it closes the state to other users.
            - --state=/var/lib/standin/state/private
            - --no-share
            - --audit=-
            - --drain-delay={{ .Values.shutdown.delaySeconds }}s
            - --drain={{ .Values.shutdown.drainSeconds }}s
            {{- if .Values.upstreamCA }}
            - --upstream-ca=/etc/standin/trust/upstream.pem
            {{- end }}
            {{- with $counters.url }}
            - {{ print "--counters=" . | quote }}
            {{- end }}
            {{- if $counters.passwordSecret }}
            - --counters-password-file=/etc/standin/counters/password
            {{- end }}
            {{- if $counters.caSecret }}
            - --counters-ca=/etc/standin/counters-ca/ca.crt
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - { name: proxy, containerPort: 19998 }
            - { name: metrics, containerPort: 9090 }
          startupProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- include "standin.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - { name: state, mountPath: /var/lib/standin/state }
            - { name: keys, mountPath: /etc/standin/keys }
            {{- range list "tenants" "trust" "tls" "ca" "seed" }}
            - { name: {{ . }}, mountPath: /etc/standin/{{ . }}, readOnly: true }
            {{- end }}
            {{- if $counters.passwordSecret }}
            - { name: counters, mountPath: /etc/standin/counters, readOnly: true }
            {{- end }}
            {{- if $counters.caSecret }}
            - { name: counters-ca, mountPath: /etc/standin/counters-ca, readOnly: true }
            {{- end }}
            {{- range $tenant, $it := .Values.tenants }}
            {{- if $it.keysSecret }}
            - { name: keys-{{ sha256sum $tenant | trunc 16 }}, mountPath: /etc/standin/keys/{{ $tenant }}, readOnly: true }
            {{- end }}
            {{- end }}

      volumes:
        - { name: state, emptyDir: {} }
        # The folder exists even when no tenant has keys.
        - { name: keys, emptyDir: {} }
        - { name: tenants, configMap: { name: {{ $name }}-tenants } }
        - { name: trust, configMap: { name: {{ $name }}-trust } }
        {{- range list "tls" "ca" "seed" }}
        - name: {{ . }}
          secret: { secretName: {{ (get $.Values .).existingSecret | default (print $name "-" .) | quote }}, defaultMode: 0440 }
        {{- end }}
        {{- with $counters.passwordSecret }}
        - name: counters
          secret: { secretName: {{ quote . }}, defaultMode: 0440 }
        {{- end }}
        {{- with $counters.caSecret }}
        - name: counters-ca
          secret: { secretName: {{ quote . }}, items: [{ key: ca.crt, path: ca.crt }] }
        {{- end }}
        {{- range $tenant, $it := .Values.tenants }}
        {{- with $it.keysSecret }}
        # Optional, or one tenant's missing Secret would keep the gateway from starting for all.
        - name: keys-{{ sha256sum $tenant | trunc 16 }}
          secret: { secretName: {{ quote . }}, defaultMode: 0440, optional: true }
        {{- end }}
        {{- end }}
