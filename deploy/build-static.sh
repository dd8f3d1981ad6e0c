#!/usr/bin/env bash
# Builds a static release binary for this machine's architecture, and copies it into a folder.
# Beside the usual tools it needs rustup and musl-gcc (Debian: musl-tools). Further arguments go to Cargo.
set -euo pipefail

output=${1:?usage: $0 OUTPUT_DIR [CARGO_FLAGS]}
root=$(dirname "$(realpath "$0")")/..
target=$(uname -m)-unknown-linux-musl

rustup target add "$target"
# librdkafka's build reads only CC, which would then also compile for the build scripts themselves.
CC=musl-gcc HOST_CC=cc cargo build --manifest-path "$root/Cargo.toml" --locked --release --target "$target" "${@:2}"
install -D --target-directory="$output" "${CARGO_TARGET_DIR:-$root/target}/$target/release/etcdship"
