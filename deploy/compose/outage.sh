#!/usr/bin/env bash
# Kills two of the demo's three members, so that the third loses its quorum while a client uses it.
#
#   outage.sh [SECONDS]    default: 20. Prometheus's alert needs about a minute.
set -euo pipefail
cd "$(dirname "$0")"

readonly length=${1:-20}
readonly keys=(/registry/leases/kube-system/kube-scheduler /registry/pods/shop/cart-0 /registry/minions/node-1)

if [[ ! $length =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 [SECONDS]" >&2
    exit 2
fi

etcdctl() {
    docker compose exec -T etcd-1 etcdctl --command-timeout=3s "$@" < /dev/null > /dev/null
}

write_keys() {
    for key in "${keys[@]}"; do etcdctl put "$key" demo; done
}

take_two_down() (
    trap 'docker compose start etcd-2 etcd-3' EXIT
    docker compose kill etcd-2 etcd-3
    local end=$((SECONDS + length)) turn=0 key
    while ((SECONDS < end)); do
        key=${keys[turn++ % ${#keys[@]}]}
        etcdctl get "$key" 2> /dev/null || echo "reading $key failed"
    done
)

write_keys
take_two_down
# Time to start, and to elect a leader.
sleep 8
write_keys
docker compose exec -T etcdship /usr/local/bin/etcdship report /var/log/etcd
echo "The dashboard is at http://localhost:3000"
