#!/usr/bin/env bash
# Installs into DIR what check.sh needs, beside etcd, jq and python3, and prints the variables that name it.
#
#   variables=$(tests/deploy/tools.sh DIR) && eval "$variables"
#
# The Kubernetes tools come from conda-forge, through micromamba, and Prometheus from Debian's package, which is only
# unpacked. Without micromamba or apt-get, their programs must be on PATH. It needs no root.
set -euo pipefail

readonly conda_packages=(kubernetes-server=1.34 kubernetes-client=1.34 kustomize=5 docker-compose=5)

if [[ $# -ne 1 ]]; then
    echo "usage: $0 DIR" >&2
    exit 2
fi
mkdir -p "$1"
dir=$(cd "$1" && pwd)

install_from_conda() {
    [[ $(cat "$dir/conda/complete" 2> /dev/null) != "${conda_packages[*]}" ]] || return 0
    rm -rf "$dir/conda"
    micromamba create --yes --quiet --prefix "$dir/conda" --override-channels --channel conda-forge \
        "${conda_packages[@]}"
    echo "${conda_packages[*]}" > "$dir/conda/complete"
}

unpack_from_debian() (
    [[ ! -x $dir/debian/usr/bin/$1 ]] || return 0
    cd "$dir"
    # A new machine has no package lists, and only root can fetch them.
    apt-get download -qq "$1" || { apt-get update -qq && apt-get download -qq "$1"; }
    dpkg-deb --extract "$1"_*.deb debian
    rm "$1"_*.deb
)

if type -P micromamba > /dev/null; then install_from_conda >&2; fi
if type -P apt-get > /dev/null; then
    # From Debian 13, promtool is a package of its own.
    for program in prometheus promtool; do unpack_from_debian "$program" >&2; done
fi

status=0
for program in kube-apiserver kubectl kustomize docker-compose prometheus promtool; do
    if path=$(PATH=$dir/conda/bin:$dir/debian/usr/bin:$PATH type -P "$program"); then
        name=${program^^}
        printf 'export %s_BIN=%q\n' "${name//-/_}" "$path"
    else
        echo "$program is missing: put it on PATH, or install micromamba (apt-get for Prometheus) and run this again" >&2
        status=1
    fi
done
exit "$status"
