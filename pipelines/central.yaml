# A central tier. Sidecars, Fluent Bit or Vector post to it; it finds each cluster's incidents across its
# members, and sends everything to Loki.
#
#   LOKI_URL=http://loki:3100 etcdship run pipelines/central.yaml
#
# Senders post to /?cluster_name=NAME. All members of a cluster must reach the same instance.

# Holds who each stream is, the open incidents and Loki's buffer, so that a restart forgets none of them.
state_dir: ${STATE_DIR:-/var/lib/etcdship}

# Metrics, probes and the open incidents.
# telemetry: { address: "127.0.0.1:9598" }

sources:
  senders:
    type: http
    # Any address but loopback is refused until `auth` or `tls.ca_file` is set.
    address: ${LISTEN:-127.0.0.1:8686}
    # One token to a line. These files are read again while it runs, so they can be rotated.
    # auth: { tokens: [{ file: /etc/etcdship/tokens }] }
    # tls: { crt_file: /etc/etcdship/tls.crt, key_file: /etc/etcdship/tls.key }

transforms:
  # Takes the agents' envelopes off. The records of a sidecar pass as they are.
  parsed:
    type: parse_etcd
    inputs: [senders]
  # Drops the sidecars' incident events, as each saw only one member, and adds its own.
  tagged:
    type: incidents
    inputs: [parsed]

sinks:
  loki:
    type: loki
    inputs: [tagged]
    endpoint: ${LOKI_URL:-http://localhost:3100}
    # Two for each member: its records, and its incident events.
    max_streams: 10000
    # Senders are answered once their records are here, so they need not wait for Loki.
    buffer: { type: disk, max_size: "${LOKI_BUFFER:-1GiB}" }

tests:
  - name: a full database reaches Loki as an incident
    inputs:
      - lines: |
          {"level":"warn","ts":"2026-01-05T10:00:05.000Z","msg":"alarm raised","alarm":"NOSPACE","from":"a1"}
    outputs:
      - extract_from: loki
        contains:
          - { event_name: incident.opened, incident_kind: no_space }
