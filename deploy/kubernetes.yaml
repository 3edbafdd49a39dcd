# One sandbox: an agent, and the standin that is its only way out. Sandboxes share nothing, so
# scale out by making more pods. Needs Kubernetes 1.29 or later, and the three images named below.
#   kubectl create secret generic standin-keys --from-file=anthropic=KEY_FILE
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: v1
kind: Pod
metadata:
  name: agent
  labels:
    app.kubernetes.io/name: standin-sandbox
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9090"
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  restartPolicy: Never
  securityContext:
    seccompProfile: { type: RuntimeDefault }

  initContainers:
    # A pod's containers share one network, so a NetworkPolicy cannot tell the agent from standin.
    # These rules can, by user: only standin's connections leave or enter the pod.
    - name: firewall
      image: standin-firewall
      imagePullPolicy: IfNotPresent
      command:
        - /usr/sbin/nft
        - |
          table inet standin {
            chain output {
              type filter hook output priority 0; policy drop;
              meta skuid 65532 accept
              oif lo tcp dport 9090 meta skuid != 65532 reject with tcp reset
              oif lo accept
              meta skuid != 65532 reject
              # What has no user is the kernel's: the end of a closed connection, or a neighbour query.
              meta l4proto tcp accept
              icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept
            }
          }
      securityContext:
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL], add: [NET_ADMIN] }

    # A native sidecar: ready before the agent starts, and stopped after it ends.
    - name: standin
      image: standin
      imagePullPolicy: IfNotPresent
      restartPolicy: Always
      args: [serve, --policy, anthropic]
      env:
        - { name: ANTHROPIC_API_KEY_FILE, value: /var/lib/standin/keys/anthropic }
        - { name: STANDIN_METRICS, value: "0.0.0.0:9090" }
        # A folder of its own making, since it closes the state to other users.
        - { name: STANDIN_STATE, value: /var/lib/standin/state/private }
      ports:
        - { name: metrics, containerPort: 9090 }
      startupProbe:
        httpGet: { path: /readyz, port: 9090 }
        periodSeconds: 1
        failureThreshold: 30
      readinessProbe:
        httpGet: { path: /readyz, port: 9090 }
      livenessProbe:
        httpGet: { path: /healthz, port: 9090 }
      resources:
        requests: { cpu: 10m, memory: 32Mi }
      volumeMounts:
        - { name: keys, mountPath: /var/lib/standin/keys, readOnly: true }
        - { name: state, mountPath: /var/lib/standin/state }
        - { name: share, mountPath: /var/lib/standin/share }
      securityContext:
        runAsUser: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }

  containers:
    - name: agent
      image: my-agent
      imagePullPolicy: IfNotPresent
      command: [sh, -c, '. /run/standin/env.sh && exec "$@"', sh]
      args: [claude, -p, Say hello]
      volumeMounts:
        - { name: share, mountPath: /run/standin, readOnly: true }
      # Any user but standin's, and no way to become another.
      securityContext:
        runAsUser: 1000
        runAsGroup: 1000
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }

  volumes:
    - name: keys
      secret: { secretName: standin-keys }
    # These outlive a restart of the sidecar, and so do the CA and the placeholders.
    - name: state
      emptyDir: {}
    - name: share
      emptyDir: {}
