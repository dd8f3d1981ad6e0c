# A tag such as v0.1.0 makes a draft release. A run by hand only builds the files.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          - { architecture: amd64, runner: ubuntu-24.04 }
          - { architecture: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    # Debian 11 has glibc 2.31, so the binary also runs on Ubuntu 20.04 and RHEL 9.
    container: buildpack-deps:bullseye
    timeout-minutes: 60
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
      RUST_VERSION: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        run: |
          curl --proto '=https' --fail --silent --show-error https://sh.rustup.rs |
            sh -s -- -y --profile minimal --default-toolchain "$RUST_VERSION"
          echo "$HOME/.cargo/bin" >> "$GITHUB_PATH"
      - run: cargo build --locked --release
      - name: Check that the tag is the binary's version
        if: github.ref_type == 'tag'
        run: test "$(target/release/etcdship --version)" = "etcdship ${GITHUB_REF_NAME#v}"
      - name: Pack
        run: |
          SOURCE_DATE_EPOCH=$(git -c safe.directory='*' log -1 --format=%ct)
          export SOURCE_DATE_EPOCH
          deploy/debian/build.sh target/release/etcdship "$ARCHITECTURE" dist
          name=$(target/release/etcdship --version | tr ' ' -)-linux-$ARCHITECTURE
          mkdir "$name"
          cp -r target/release/etcdship LICENSE README.md docs pipelines deploy/systemd "$name"
          target/release/etcdship man > "$name/etcdship.1"
          tar --sort=name --owner=0 --group=0 --mtime="@$SOURCE_DATE_EPOCH" -czf "dist/$name.tar.gz" "$name"
      - name: Install the package, and try it
        run: |
          dpkg --install dist/*.deb
          etcdship report examples/outage
          etcdship test /etc/etcdship/pipeline.yaml
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.architecture }}
          path: dist
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum -- *.deb *.tar.gz > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes -- *.deb *.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
