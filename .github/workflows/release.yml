# A tag such as v0.1.0 publishes static binaries, packages and the image. A run by hand only builds them.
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
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install the tools
        run: |
          rustup toolchain install --profile minimal "$RUSTUP_TOOLCHAIN"
          sudo apt-get update
          sudo apt-get install --yes musl-tools
      - name: Build
        run: deploy/build-static.sh out
      - name: Check that the tag is the binary's version
        if: github.ref_type == 'tag'
        run: test "$(out/etcdship --version)" = "etcdship ${GITHUB_REF_NAME#v}"
      - name: Pack
        run: |
          SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)
          export SOURCE_DATE_EPOCH
          deploy/debian/build.sh out/etcdship "$ARCHITECTURE" dist
          name=$(out/etcdship --version | tr ' ' -)-linux-$ARCHITECTURE
          mkdir "$name"
          cp -r out/etcdship LICENSE README.md CHANGELOG.md deploy docs examples integrations pipelines "$name"
          out/etcdship man > "$name/etcdship.1"
          tar --sort=name --owner=0 --group=0 --mtime="@$SOURCE_DATE_EPOCH" -czf "dist/$name.tar.gz" "$name"
      - name: Install the package, and try it
        run: |
          sudo dpkg --install dist/*.deb
          etcdship report examples/outage
          etcdship test /etc/etcdship/pipeline.yaml
      - name: Build the image, and try it
        run: |
          docker build --file deploy/Dockerfile --build-context binary=out --tag etcdship .
          tar -czC examples outage | docker run --rm --interactive etcdship report
      - name: Push the image
        if: github.ref_type == 'tag'
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCHITECTURE
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          docker tag etcdship "$image"
          docker push "$image"
        env:
          GH_TOKEN: ${{ github.token }}
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.architecture }}
          path: dist
          if-no-files-found: error

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Give both images one name
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - run: sha256sum -- *.deb *.tar.gz > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes -- *.deb *.tar.gz SHA256SUMS
