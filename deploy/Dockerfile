# From the repository's root: docker build -f deploy/Dockerfile -t etcdship:0.1.0 .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# `--build-arg CARGO_FLAGS=--no-default-features` leaves Kafka out, and builds faster.
ARG CARGO_FLAGS=
RUN cargo build --release --locked --bin etcdship $CARGO_FLAGS && mkdir /state

# The same Debian release's C libraries, CA certificates and time zones. No shell, no package manager.
FROM gcr.io/distroless/cc-debian12:nonroot
LABEL org.opencontainers.image.title=etcdship org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /src/target/release/etcdship /usr/local/bin/etcdship
COPY LICENSE /usr/share/doc/etcdship/LICENSE
# A named volume takes its owner from this folder.
COPY --from=build --chown=65532:65532 /state /var/lib/etcdship
# A number, as the kubelet cannot check `runAsNonRoot` against a name.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/etcdship"]
