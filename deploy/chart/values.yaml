# docs/kubernetes.md explains these, with examples.

image:
  repository: standin
  # The chart's appVersion, when empty.
  tag: ""
  # sha256:..., which then stands in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Each tenant has a policy, as a map or as a file's text, and may have a Secret in the release's
# namespace whose entries are its keys, named as their variables are.
#   coder:
#     keysSecret: coder-keys
#     policy:
#       clients: [{ service_account: agents/coder }]
#       include: [anthropic]
tenants: {}

agents:
  # Where agents run. They must exist. Their pods can then reach the gateway and nothing else.
  namespaces: []
  # Limits that to the pods with these labels. Any other pod there keeps its network.
  podLabels: {}

replicas: 2

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # Of the CPU request.
  targetCPUUtilizationPercentage: 70

disruptionBudget:
  enabled: true
  maxUnavailable: 1

shutdown:
  # How long a replica that is told to stop still takes connections, while the Service forgets it.
  delaySeconds: 5
  # How long its streams then get to end.
  drainSeconds: 600

# Valkey or Redis. Without one, each replica counts rates and budgets by itself.
counters:
  # redis://HOST:PORT/DB or rediss://..., with no password.
  url: ""
  # A Secret with the entry `password`.
  passwordSecret: ""
  # A Secret with the entry `ca.crt`, if a private CA signs the store's certificate.
  caSecret: ""

# The CA that sandboxes trust. The chart makes one at the first install, and keeps it.
ca:
  # Your own: a Secret with `tls.crt` and `tls.key`.
  existingSecret: ""
  # More CA certificates in PEM that sandboxes trust, during a rotation.
  alsoTrust: ""

# What placeholders are derived from. The chart makes one at the first install, and keeps it.
seed:
  # Your own: a Secret whose entry `seed` is 64 hex digits.
  existingSecret: ""

# The certificate that `join` checks. The chart makes one at the first install, and keeps it.
tls:
  # Your own: a Secret with `tls.crt` and `tls.key`, for RELEASE-gateway.NAMESPACE.svc.
  existingSecret: ""
  # With it, the certificate in PEM of the CA that signs it.
  ca: ""

# More roots in PEM to trust for upstreams.
upstreamCA: ""

service:
  port: 19998
  # Agents have no DNS, so they are told this address. When it is empty, the chart keeps the one
  # that the Service has, or picks a free one. `helm template` can do neither.
  clusterIP: ""
  annotations: {}

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may reach the gateway, beside the agents.
  extraClients: []
  # Peers that may read its metrics. When empty, all but the agents may.
  metricsFrom: []

serviceMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  interval: 30s
  labels: {}

resources:
  requests: { cpu: 250m, memory: 256Mi }
  limits: { cpu: "2", memory: 1Gi }

# More options and variables for `standin gateway`.
extraArgs: []
extraEnv: []

# Set the three ids to null where the cluster assigns them, as OpenShift does.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

test:
  # For `helm test`: any image with BusyBox's sh, nc and nslookup.
  image: docker.io/library/busybox:1.37
