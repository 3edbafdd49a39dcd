#!/bin/sh
# Starts a control plane and the emulated node, and runs the scenario. .ci/kubelet calls it in a
# scratch folder that has the node's disk, and in a network that has only a loopback.
set -eu
repository=$1

finish() {
    [ $? != 0 ] || return 0
    kubectl get --all-namespaces pods,events
    kubectl --namespace standin logs --selector app.kubernetes.io/name=standin --tail 20
    kubectl --namespace agents logs job/coder --all-containers --tail 20
    tail -n 30 node.log
}
trap 'finish || true' EXIT

step() {
    echo "== $(date +%T) $*"
}

eventually() {
    for _ in $(seq 150); do
        "$@" >/dev/null 2>&1 && return
        sleep 2
    done
    echo "gave up waiting for: $*" >&2
    return 1
}

step "the control plane"
ip link set lo up
openssl genrsa -out accounts.pem 2048
echo made-up,admin,admin,system:masters >tokens
etcd --unsafe-no-fsync 2>etcd.log &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates --bind-address 127.0.0.1 \
    --advertise-address 10.255.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 \
    --token-auth-file tokens --authorization-mode RBAC --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file accounts.pem --service-account-signing-key-file accounts.pem 2>api.log &
eventually test -s certificates/apiserver.key
kubectl config set-cluster test --server https://10.255.0.1:6443 --certificate-authority certificates/apiserver.crt --embed-certs
kubectl config set-credentials admin --token made-up
kubectl config set-context test --cluster test --user admin
kubectl config use-context test
cp .kube/config node.kubeconfig
kubectl config set-cluster test --server https://127.0.0.1:6443
eventually kubectl get service kubernetes
kube-controller-manager --kubeconfig .kube/config --leader-elect=false --secure-port 0 \
    --root-ca-file certificates/apiserver.crt --node-monitor-grace-period 10m 2>controllers.log &
kube-scheduler --kubeconfig .kube/config --leader-elect=false --secure-port 0 2>scheduler.log &
kubectl proxy >/dev/null &

step "what the cluster has around it: DNS, Valkey and a provider"
libraries=lib/x86_64-linux-gnu
LD_LIBRARY_PATH=$tools/dnsmasq/usr/$libraries:$tools/dnsmasq/$libraries "$tools/dnsmasq/usr/sbin/dnsmasq" \
    --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/#/ \
    --host-record=kubernetes.default.svc.cluster.local,10.96.0.1 \
    --host-record=provider.test,valkey.test,10.255.0.1 2>dns.log &
valkey-server --requirepass made-up-password >valkey.log &
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout provider.key -out provider.pem \
    -subj /CN=provider.test -addext subjectAltName=DNS:provider.test -addext basicConstraints=CA:FALSE 2>/dev/null
python3 "$repository/tests/kubelet/outside.py" &
kubectl apply -f - <<'END'
apiVersion: v1
kind: Service
metadata: { name: dns }
spec: { clusterIP: 10.96.0.10, ports: [{ name: udp, port: 53, protocol: UDP }, { name: tcp, port: 53 }] }
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { name: dns, labels: { kubernetes.io/service-name: dns } }
addressType: IPv4
endpoints: [{ addresses: [10.255.0.1] }]
ports: [{ name: udp, port: 53, protocol: UDP }, { name: tcp, port: 53 }]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { name: kubernetes, labels: { kubernetes.io/service-name: kubernetes } }
addressType: IPv4
endpoints: [{ addresses: [10.255.0.1] }]
ports: [{ name: https, port: 6443 }]
END

step "the node"
qemu=$tools/qemu/usr
LD_LIBRARY_PATH=$qemu/$libraries:$tools/qemu/$libraries QEMU_MODULE_DIR=$qemu/$libraries/qemu \
    "$qemu/bin/qemu-system-x86_64" -L "$qemu/share/qemu" -L "$qemu/share/seabios" \
    -accel tcg -cpu max -m 4096 -nodefaults -display none -serial file:node.log -no-reboot \
    -netdev user,id=net,net=10.255.0.0/24,host=10.255.0.1,ipv6=off,hostfwd=tcp:127.0.0.1:10250-10.255.0.15:10250 \
    -device virtio-net-pci,netdev=net,romfile= \
    -drive file=disk,format=raw,if=none,id=disk,cache=unsafe -device nvme,drive=disk,serial=disk \
    -kernel "$tools"/kernel/boot/vmlinuz-* \
    -append 'console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests root=/dev/nvme0n1 rootwait rw init=/init' &
eventually kubectl get node localhost
kubectl wait --for condition=Ready node/localhost --timeout 5m

. "$repository/tests/kubelet/scenario.sh"
