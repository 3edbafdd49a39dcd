#!/bin/sh
# The first process of the emulated node. The machine outside is at 10.255.0.1, and is all it reaches.
set -eu
export PATH=/bin
mkdir -p /dev /proc /sys /run /tmp /sbin /etc/cni/net.d /var/log
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs tmpfs /run
mount --make-rshared /
ln -s /bin/busybox /sbin/modprobe
for module in crc32c_generic virtio_pci virtio_net overlay veth nf_conntrack; do modprobe "$module"; done
hostname localhost
ip link set lo up
ip link set eth0 up
ip address add 10.255.0.15/24 dev eth0
ip route add default via 10.255.0.1
echo 1 >/proc/sys/net/ipv4/ip_forward
echo 'root:x:0:0::/:/bin/sh' >/etc/passwd
echo '127.0.0.1 localhost' >/etc/hosts
printf 'tcp 6 TCP\nudp 17 UDP\n' >/etc/protocols
touch /etc/resolv.conf
nft 'table ip node { chain out { type nat hook postrouting priority 110; oifname eth0 masquerade; }; }'

cat >/etc/cni/net.d/pods.conflist <<'END'
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat >/etc/containerd.toml <<'END'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/busybox:1.37"
disable_apparmor = true
cni.bin_dir = "/bin"
END
cat >/etc/kubelet.yaml <<'END'
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
makeIPTablesUtilChains: false
# An emulated CPU is too slow for the pods' limits, and for the usual waits.
cpuCFSQuota: false
localStorageCapacityIsolation: false
syncFrequency: 15s
END
wget -q -O /etc/kubeconfig http://10.255.0.1:8002/kubeconfig

containerd --config /etc/containerd.toml --log-level warn &
until [ -S /run/containerd/containerd.sock ]; do sleep 1; done
for image in /images/*; do ctr --namespace k8s.io images import "$image"; done
kubelet --kubeconfig /etc/kubeconfig --config /etc/kubelet.yaml --node-ip 10.255.0.15 &
kube-proxy --kubeconfig /etc/kubeconfig --proxy-mode nftables --cluster-cidr 10.244.0.0/24 &

touch /run/applied
while sleep 1; do
    if wget -q -O /run/rules http://10.255.0.1:8002/rules 2>/dev/null && ! cmp -s /run/rules /run/applied; then
        nft -f /run/rules && cp /run/rules /run/applied
    fi
done
