# Takes what senders post, finds each cluster's incidents across its members, pages, and pushes to Loki.
# The senders' heartbeats pass through, so their absence in Loki also shows when this tier is down.
state_dir: ${STATE_DIR:-/var/lib/etcdship}
telemetry:
  address: ${TELEMETRY:-127.0.0.1:9598}

sources:
  senders:
    type: http
    address: ${LISTEN:-127.0.0.1:8686}
    # One token to a line. The file is read again while it runs.
    auth:
      tokens: [{ file: "${TOKENS_FILE:-/run/secrets/etcdship/tokens}" }]
    # Tokens never cross the network in the clear. A renewed certificate is picked up while it runs.
    tls:
      crt_file: ${TLS_CRT_FILE:-/run/secrets/etcdship-tls/tls.crt}
      key_file: ${TLS_KEY_FILE:-/run/secrets/etcdship-tls/tls.key}

transforms:
  parsed:
    type: parse_etcd
    inputs: [senders]
  tagged:
    type: incidents
    inputs: [parsed]

sinks:
  loki:
    type: loki
    inputs: [tagged]
    endpoint: ${LOKI_URL:-http://localhost:3100}
    # Three for each member: its records, its heartbeats and its incident events.
    max_streams: 10000
    buffer: { type: disk, max_size: 1GiB }
  pager:
    type: alertmanager
    inputs: [tagged]
    # List every Alertmanager of a cluster, not a load balancer.
    endpoints: ["${ALERTMANAGER_URL:-http://localhost:9093}"]

tests:
  - name: a full database reaches the pager as a critical incident
    inputs:
      - lines: |
          {"level":"warn","ts":"2026-01-05T10:00:05.000Z","msg":"alarm raised","alarm":"NOSPACE","from":"a1"}
    outputs:
      - extract_from: pager
        contains:
          - { event_name: incident.opened, incident_kind: no_space, incident_severity: critical }
