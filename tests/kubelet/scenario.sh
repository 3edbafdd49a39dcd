# What an operator does with the chart, on a cluster that has a node. Sourced by cluster.sh.

step "install, under Pod Security's restricted and a quota"
for namespace in standin agents; do
    kubectl create namespace $namespace
    kubectl label namespace $namespace pod-security.kubernetes.io/enforce=restricted
    kubectl --namespace $namespace create quota all --hard requests.cpu=4,requests.memory=4Gi,limits.cpu=16,limits.memory=8Gi
done
printf made-up-key-7f3a9c1e >key
kubectl --namespace standin create secret generic coder-keys --from-file PROVIDER_KEY=key
kubectl --namespace standin create secret generic valkey --from-literal password=made-up-password
cat >values.yaml <<'END'
agents: { namespaces: [agents] }
counters: { url: "redis://valkey.test", passwordSecret: valkey }
resources: { requests: { cpu: 50m } }
# The emulated kube-proxy takes longer to forget a pod.
shutdown: { delaySeconds: 15 }
tenants:
  coder:
    keysSecret: coder-keys
    policy:
      clients: [{ service_account: agents/coder }]
      allow: [{ host: provider.test, paths: [/limited], rate: 3/h }]
      allow_private: [10.255.0.1]
      credentials: [{ service: provider, env: PROVIDER_KEY, inject: [provider.test] }]
END
helm install --namespace standin standin "$repository/deploy/chart" --values values.yaml \
    --set-file upstreamCA=provider.pem --wait --timeout 5m

step "helm test fails while the network ignores NetworkPolicy"
if helm test --namespace standin standin >ignored.log 2>&1; then false; fi
cat ignored.log
[ "$(grep -o 'FAIL: an agent can reach [A-Za-z ]*' ignored.log | sort -u | wc -l)" = 3 ]

step "helm test passes once it is enforced"
touch enforce
helm test --namespace standin standin

step "the example Job, while the gateway restarts"
cat >agent.sh <<'END'
set -e
call() { curl -sS -H "authorization: Bearer $PROVIDER_KEY" "https://provider.test/$1"; }
if env | grep -q made-up || nc -w 3 10.255.0.1 443 -e true 2>/dev/null; then exit 1; fi
call slow &
while kill -0 $! 2>/dev/null; do call quick; sleep 1; done
wait $!
for _ in 1 2 3 4; do call limited | grep -o -m 1 'welcome\|rate_limited' | head -n 1 | sed 's/^/limited: /'; done
END
script=$(base64 -w 0 agent.sh)
sed "s#args: \[claude.*#args: [sh, -c, 'echo $script | base64 -d | sh']#" "$repository/deploy/agent-job.yaml" |
    kubectl --namespace agents apply -f -
eventually test -e streaming
kubectl --namespace standin rollout restart deployment standin-gateway
kubectl --namespace standin rollout status deployment standin-gateway --timeout 5m
# Both old replicas have now stopped taking connections, and one still carries the slow reply.
only_one_drains() { [ "$(kubectl --namespace standin get pods | grep -c Terminating)" = 1 ]; }
sleep 20
eventually only_one_drains
touch finish
kubectl --namespace agents wait --for condition=Complete job/coder --timeout 5m
kubectl --namespace agents logs job/coder --container agent | uniq -c | tee agent.log
[ "$(awk '{ $1 = $2 == "welcome" ? "" : $1; print }' agent.log | xargs)" = "welcome 3 limited: welcome 1 limited: rate_limited" ]
valkey-cli --no-auth-warning --pass made-up-password keys 'standin:coder:rate:*' | grep provider.test
step passed
