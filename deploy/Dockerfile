# From the repository's root: docker build -f deploy/Dockerfile -t etcdship:0.1.0 .

FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends musl-tools
WORKDIR /src
COPY . .
# `--build-arg CARGO_FLAGS=--no-default-features` leaves Kafka out, and builds faster.
ARG CARGO_FLAGS=
RUN deploy/build-static.sh /out $CARGO_FLAGS

# `--build-context binary=DIR` takes a static binary from that folder, and builds nothing.
FROM scratch AS binary
COPY --from=build /out/etcdship /

FROM debian:bookworm-slim AS system
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates tzdata && mkdir /empty

# No shell, no libraries and no package manager.
FROM scratch
LABEL org.opencontainers.image.title=etcdship org.opencontainers.image.licenses=Apache-2.0
COPY --from=binary /etcdship /usr/local/bin/etcdship
COPY --from=system /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=system /usr/share/zoneinfo /usr/share/zoneinfo
COPY LICENSE /usr/share/doc/etcdship/LICENSE
# Archives are unpacked here.
COPY --from=system --chown=65532:65532 /empty /tmp
# A named volume takes its owner from this folder.
COPY --from=system --chown=65532:65532 /empty /var/lib/etcdship
ENV PATH=/usr/local/bin
# A number, as the kubelet cannot check `runAsNonRoot` against a name.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/etcdship"]
