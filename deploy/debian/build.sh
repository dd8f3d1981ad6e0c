#!/usr/bin/env bash
# Packs a binary as a .deb, and prints the package's path. It needs dpkg-dev, and no root.
# The binary must run on this machine, as it writes its own man page and completions.
set -euo pipefail
umask 022

if (($# < 2 || $# > 3)); then
    echo "usage: $0 BINARY ARCHITECTURE [OUTPUT_DIR]" >&2
    exit 2
fi
binary=$(realpath --canonicalize-existing "$1")
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
readonly binary here work architecture=$2 output=${3:-.} root=$work/debian/etcdship

if [[ $architecture != "$(dpkg --print-architecture)" ]]; then
    echo "a package for $architecture must be built on $architecture, where its libraries are" >&2
    exit 2
fi
version=$("$binary" --version)
version=${version#etcdship }
# To dpkg, only a tilde puts a pre-release before its release.
version=${version/-/\~}

# put MODE PATH: standard input becomes a file of the package.
put() {
    install -D --mode="$1" /dev/stdin "$root/$2"
}

changelog() {
    printf 'etcdship (%s) unstable; urgency=medium\n\n  * Release %s.\n\n -- %s  %s\n' "$version" "$version" \
        "$(sed -n 's/^Maintainer: //p' "$here/control")" \
        "$(date --utc --rfc-email --date="@${SOURCE_DATE_EPOCH:-$(date +%s)}")"
}

# The packages of the shared libraries, at the versions that have the binary's symbols.
libraries() (
    cd "$work"
    touch debian/control
    dpkg-shlibdeps --warnings=0 -O "$root/usr/bin/etcdship" | sed -n 's/^shlibs:Depends=//p'
)

put 755 usr/bin/etcdship < "$binary"
put 644 lib/systemd/system/etcdship.service < "$here/../systemd/etcdship.service"
put 644 etc/etcdship/pipeline.yaml < "$here/../systemd/pipeline.yaml"
put 600 etc/default/etcdship < "$here/../systemd/etcdship.env"
"$binary" man | gzip -9n | put 644 usr/share/man/man1/etcdship.1.gz
"$binary" completions bash | put 644 usr/share/bash-completion/completions/etcdship
"$binary" completions zsh | put 644 usr/share/zsh/vendor-completions/_etcdship
"$binary" completions fish | put 644 usr/share/fish/vendor_completions.d/etcdship.fish
put 644 usr/share/doc/etcdship/copyright < "$here/copyright"
changelog | gzip -9n | put 644 usr/share/doc/etcdship/changelog.gz
put 644 usr/share/lintian/overrides/etcdship < "$here/lintian-overrides"

size=$(du --summarize --apparent-size --block-size=1K "$root" | cut -f1)
(cd "$root" && find etc -type f -printf '/%p\n' | sort) | put 644 DEBIAN/conffiles
(cd "$root" && find lib usr -type f | sort | xargs md5sum) | put 644 DEBIAN/md5sums
for script in postinst prerm postrm; do put 755 "DEBIAN/$script" < "$here/$script"; done
depends=$(libraries)
# A static binary depends on nothing.
sed "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/; s/@SIZE@/$size/; s/@LIBRARIES@/$depends/; /^Depends: $/d" \
    "$here/control" | put 644 DEBIAN/control

mkdir -p "$output"
package=$output/etcdship_${version}_$architecture.deb
# Ubuntu's default is zstd, which dpkg before Debian 12 cannot unpack.
dpkg-deb --root-owner-group -Z"${DEB_COMPRESSION:-xz}" --build "$root" "$package" >&2
echo "$package"
