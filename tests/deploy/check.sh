#!/usr/bin/env bash
# Checks deploy/ and docs/queries.md against real programs, on loopback. It installs nothing: tools.sh does.
#
#   ETCDSHIP_BIN=target/debug/etcdship tests/deploy/check.sh
#   ETCDSHIP_BIN=target/debug/etcdship LOKI_BIN=loki tests/deploy/check.sh loki    the LogQL, on a real Loki
#
# A program is taken from its variable, such as KUBE_APISERVER_BIN, or else from PATH.
set -euo pipefail

case ${1-} in
    "")
        programs=(etcdship etcd kube-apiserver kubectl kustomize docker-compose prometheus promtool jq openssl)
        modules=(check_manifests check_monitoring check_kubernetes check_offender)
        ;;
    loki) programs=(etcdship loki) modules=(check_loki) ;;
    *) echo "usage: $0 [loki]" >&2 && exit 2 ;;
esac

for program in "${programs[@]}"; do
    name=${program^^}
    name=${name//-/_}_BIN
    if ! path=$(type -P "${!name:-$program}"); then
        echo "$program is missing: set $name, or see tests/deploy/tools.sh" >&2
        exit 1
    fi
    export "$name=$(realpath --no-symlinks "$path")"
done

cd "$(dirname "$0")"
exec python3 -B -m unittest --verbose "${modules[@]}"
