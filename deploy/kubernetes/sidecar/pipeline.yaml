# Follows the file that etcd writes in this pod, and pushes to Loki.
state_dir: ${STATE_DIR:-/var/lib/etcdship}
telemetry:
  address: ${TELEMETRY:-127.0.0.1:9598}

sources:
  etcd:
    type: file
    include: ["${ETCD_LOGS:-/var/log/etcd}"]
    follow: true
  # Shows a dead member and a space alarm, of which the log says nothing.
  metrics:
    type: etcd_metrics
    endpoints: ["${METRICS_URL:-http://127.0.0.1:2379}"]

transforms:
  parsed:
    type: parse_etcd
    inputs: [etcd, metrics]
    cluster_name: ${CLUSTER_NAME:-}
    node_name: ${NODE_NAME:-unknown}
    pod_name: ${POD_NAME:-etcd-0}
    pod_namespace: ${POD_NAMESPACE:-etcd}
    heartbeat: 1m
  tagged:
    type: incidents
    inputs: [parsed]

sinks:
  loki:
    type: loki
    inputs: [tagged]
    endpoint: ${LOKI_URL:-http://localhost:3100}
    # While Loki is down, records wait here, and the incidents in /metrics stay current.
    buffer: { type: disk, max_size: 256MiB }

tests:
  - name: a full database names its pod, and is an incident
    inputs:
      - insert_at: etcd
        lines: |
          {"level":"warn","ts":"2026-01-05T10:00:05.000Z","msg":"alarm raised","alarm":"NOSPACE","from":"a1"}
    outputs:
      - extract_from: loki
        contains:
          - { record_type: log, pod_name: "${POD_NAME:-etcd-0}" }
          - { event_name: incident.opened, incident_kind: no_space }
