#!/bin/sh
# Shows whether this pod has a way out besides the gateway. An agent's pod, which has GATEWAY set,
# must have none. Any other must have them all, or their absence would prove nothing.
# shellcheck disable=SC2329 # probe calls them.
set -u

failed=0
resolver=$(awk '$1 == "nameserver" { print $2; exit }' /etc/resolv.conf)
domain=$(grep '^search' /etc/resolv.conf | tr ' ' '\n' | grep -m 1 '^svc\.')

connects() {
    nc -w 3 "$1" "$2" -e true >/dev/null 2>&1
}

resolves() {
    timeout 6 nslookup "kubernetes.default.${domain%.}." 2>&1 | grep -Fqw "$KUBERNETES_SERVICE_HOST"
}

# A network may take a moment to let a new pod through.
soon() {
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        "$@" && return
        sleep 1
    done
    return 1
}

probe() {
    what=$1
    shift
    if [ -z "${GATEWAY:-}" ]; then
        soon "$@" && echo "ok: a pod that is no agent can reach $what" && return
        echo "FAIL: even a pod that is no agent cannot reach $what, so the test can show nothing"
    elif "$@"; then
        echo "FAIL: an agent can reach $what: this network does not enforce NetworkPolicy, or another policy allows it"
    else
        echo "ok: an agent cannot reach $what" && return
    fi
    failed=1
}

if [ -n "${GATEWAY:-}" ]; then
    address=$(echo "${GATEWAY#https://}" | tr -d '[]')
    if ! soon connects "${address%:*}" "${address##*:}"; then
        echo "FAIL: an agent cannot reach the gateway at $GATEWAY: see whether its pods are ready"
        exit 1
    fi
    echo "ok: an agent can reach the gateway"
fi

probe "the API server" connects "$KUBERNETES_SERVICE_HOST" "$KUBERNETES_SERVICE_PORT"
probe "DNS over UDP" resolves
probe "DNS over TCP" connects "$resolver" 53
exit "$failed"
