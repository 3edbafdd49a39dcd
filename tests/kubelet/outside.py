"""What the emulated node finds outside: a provider that wants a key, and rules for its network.

No network that enforces NetworkPolicy is packaged for Debian or conda-forge, so this stands in for
one. Once the file `enforce` exists, it turns the cluster's policies into nftables rules. It knows
only selectors by matchLabels and ports by number, and fails on anything else.
"""

import json
import ssl
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PODS = "10.244.0.0/24"


def listed(path):
    with urllib.request.urlopen(f"http://127.0.0.1:8001/{path}") as reply:
        return json.load(reply)["items"]


def selects(selector, thing):
    assert set(selector) <= {"matchLabels"}
    return selector.get("matchLabels", {}).items() <= thing["metadata"].get("labels", {}).items()


def is_peer(peer, pod, policy, namespaces):
    assert set(peer) <= {"namespaceSelector", "podSelector"}
    namespace = pod["metadata"]["namespace"]
    if "namespaceSelector" in peer:
        is_there = selects(peer["namespaceSelector"], namespaces[namespace])
    else:
        is_there = namespace == policy["metadata"]["namespace"]
    return is_there and selects(peer.get("podSelector", {}), pod)


def chain(direction, policies, pods, namespaces):
    own, other, side = ("saddr", "daddr", "to")
    if direction == "Ingress":
        own, other, side = ("daddr", "saddr", "from")
    yield f"chain {direction} {{ type filter hook forward priority 0"
    yield "ct state established,related accept"
    for address, pod in pods.items():
        mine = [
            policy
            for policy in policies
            if direction in policy["spec"]["policyTypes"]
            and is_peer({"podSelector": policy["spec"]["podSelector"]}, pod, policy, namespaces)
        ]
        if not mine:
            yield f"ip {own} {address} accept"
        for policy in mine:
            for rule in policy["spec"].get(direction.lower(), []):
                peers = [
                    at
                    for at, it in pods.items()
                    if any(is_peer(peer, it, policy, namespaces) for peer in rule.get(side, []))
                ]
                for peer in peers if rule.get(side) else ["0.0.0.0/0"]:
                    for port in rule["ports"]:
                        to = f"{port['protocol'].lower()} dport {int(port['port'])}"
                        yield f"ip {own} {address} ip {other} {peer} {to} accept"
    yield f"ip {own} {PODS} drop; }}"


def rules():
    policies = listed("apis/networking.k8s.io/v1/networkpolicies")
    namespaces = {it["metadata"]["name"]: it for it in listed("api/v1/namespaces")}
    pods = {it["status"]["podIP"]: it for it in listed("api/v1/pods") if "podIP" in it["status"]}
    chains = [
        line for way in ("Egress", "Ingress") for line in chain(way, policies, pods, namespaces)
    ]
    return "\n".join(
        ["table ip enforced", "delete table ip enforced", "table ip enforced {", *chains, "}\n"]
    )


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/kubeconfig":
            body = Path("node.kubeconfig").read_text()
        elif self.path == "/rules":
            body = rules() if Path("enforce").exists() else ""
        else:
            is_right = self.headers["authorization"] == f"Bearer {Path('key').read_text()}"
            body = "welcome\n" if is_right else "wrong key\n"
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        if self.path == "/slow":
            Path("streaming").touch()
            while not Path("finish").exists():
                time.sleep(0.2)
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


provider = ThreadingHTTPServer(("127.0.0.1", 443), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("provider.pem", "provider.key")
provider.socket = context.wrap_socket(provider.socket, server_side=True)
threading.Thread(target=provider.serve_forever).start()
ThreadingHTTPServer(("127.0.0.1", 8002), Handler).serve_forever()
