#!/usr/bin/env bash
# Builds the .deb of a binary, unpacks it into a scratch folder, and tries what is in it. Nothing is
# installed. It needs dpkg-dev, shellcheck and systemd.
set -euo pipefail

binary=$(realpath --canonicalize-existing "${1:?usage: $0 BINARY}")
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "$0: line $LINENO failed: $BASH_COMMAND" >&2' ERR
readonly binary here work root=$work/root
readonly etcdship=$root/usr/bin/etcdship pipeline=$root/etc/etcdship/pipeline.yaml
cd "$work"

shellcheck "$here"/{postinst,prerm,postrm}
package=$(DEB_COMPRESSION=none "$here/build.sh" "$binary" "$(dpkg --print-architecture)")
dpkg-deb --raw-extract "$package" "$root"

if [[ $(readelf --dynamic "$binary") == *NEEDED* ]]; then
    grep -q '^Depends: .*libc6 (>= ' "$root/DEBIAN/control"
else
    [[ $(< "$root/DEBIAN/control") != *Depends:* ]]
fi
grep -qx /etc/etcdship/pipeline.yaml "$root/DEBIAN/conffiles"
(cd "$root" && md5sum --check --quiet DEBIAN/md5sums)
zgrep -q '^\.TH ' "$root/usr/share/man/man1/etcdship.1.gz"
bash -n "$root/usr/share/bash-completion/completions/etcdship"
grep -q -e --loki "$root/usr/share/zsh/vendor-completions/_etcdship"
grep -q -e '-l loki' "$root/usr/share/fish/vendor_completions.d/etcdship.fish"

cp -r "$here/../../examples/outage" logs
"$etcdship" report logs > report.txt
grep -q slow_disk report.txt
"$etcdship" validate "$pipeline"
"$etcdship" test "$pipeline"

# `verify` wants the program to be there, and exits with 0 after a misspelt key, so it must say nothing.
sed "s|=/usr/bin/etcdship |=$etcdship |" "$root/lib/systemd/system/etcdship.service" > etcdship.service
if ! said=$(systemd-analyze verify --man=no --recursive-errors=no ./etcdship.service 2>&1) || [[ -n $said ]]; then
    echo "systemd-analyze verify: $said" >&2
    exit 1
fi
# An exposure of at most 2, of 10.
systemd-analyze security --offline=yes --threshold=20 ./etcdship.service | tail -n 1
