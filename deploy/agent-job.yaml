# An agent that reaches the network through the gateway of deploy/chart, installed as `standin`.
# It holds no key, and needs no privilege. docs/kubernetes.md has the steps before this one.
#   kubectl --namespace agents apply -f deploy/agent-job.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: coder
automountServiceAccountToken: false
---
apiVersion: batch/v1
kind: Job
metadata:
  name: coder
spec:
  backoffLimit: 0
  template:
    spec:
      # This decides the tenant: its `clients` name agents/coder.
      serviceAccountName: coder
      automountServiceAccountToken: false
      enableServiceLinks: false
      restartPolicy: Never
      # The gateway resolves names. A lookup here fails at once, where the cluster's would hang.
      dnsPolicy: None
      dnsConfig: { nameservers: [127.0.0.1] }
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }

      initContainers:
        # A native sidecar: ready before the agent starts, and stopped after it ends.
        - name: standin
          image: standin:v0.1.0
          restartPolicy: Always
          args:
            - join
            - --gateway=$(GATEWAY)
            - --gateway-name=$(GATEWAY_NAME)
            - --gateway-ca=/etc/standin/gateway/ca.pem
            - --token-file=/etc/standin/identity/token
            - --share=/var/lib/standin/share
            - --share-as=/run/standin
          env:
            - name: GATEWAY
              valueFrom:
                configMapKeyRef: { name: standin-gateway, key: url }
            - name: GATEWAY_NAME
              valueFrom:
                configMapKeyRef: { name: standin-gateway, key: name }
          startupProbe:
            exec: { command: [standin, health] }
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 130
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: { cpu: 10m, memory: 16Mi }
            limits: { cpu: 500m, memory: 128Mi }
          volumeMounts:
            - { name: gateway, mountPath: /etc/standin/gateway, readOnly: true }
            - { name: identity, mountPath: /etc/standin/identity, readOnly: true }
            - { name: share, mountPath: /var/lib/standin/share }
          securityContext:
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }

      containers:
        - name: agent
          image: my-agent
          imagePullPolicy: IfNotPresent
          command: [sh, -c, '. /run/standin/env.sh && exec "$@"', sh]
          args: [claude, -p, Say hello]
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { cpu: "2", memory: 2Gi }
          volumeMounts:
            - { name: share, mountPath: /run/standin, readOnly: true }
          securityContext:
            runAsUser: 1000
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }

      volumes:
        - name: gateway
          configMap: { name: standin-gateway }
        # Only the sidecar sees this token, and only the gateway accepts it.
        - name: identity
          projected:
            sources:
              - serviceAccountToken: { audience: standin, expirationSeconds: 3600, path: token }
        - name: share
          emptyDir: {}
