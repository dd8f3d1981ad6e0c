# Follows kubeadm's etcd on this node, and pushes to Loki. The static pod in deploy/kubeadm runs it too.
state_dir: ${STATE_DIR:-/var/lib/etcdship}
telemetry:
  address: ${TELEMETRY:-127.0.0.1:9598}

sources:
  etcd:
    type: file
    include: ["${POD_LOGS:-/var/log/pods}/kube-system_etcd-*/etcd"]
    follow: true
  # Shows a dead member and a space alarm, of which the log says nothing.
  metrics:
    type: etcd_metrics
    endpoints: ["${METRICS_URL:-http://127.0.0.1:2381}"]

transforms:
  parsed:
    type: parse_etcd
    inputs: [etcd, metrics]
    cluster_name: ${CLUSTER_NAME:-}
    node_name: ${NODE_NAME:-unknown}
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
  - name: a slow read that the runtime cut in two arrives whole, with its object
    inputs:
      - insert_at: etcd
        lines: |
          2026-01-05T10:00:03.1Z stderr P {"level":"warn","ts":"2026-01-05T10:00:03.000Z","msg":"apply request took too long",
          2026-01-05T10:00:03.1Z stderr F "took":"1.5s","prefix":"read-only range ","request":"key:\"/registry/minions/n1\" "}
    outputs:
      - extract_from: loki
        where: record_type == "log"
        records:
          - { k8s_resource: nodes, k8s_name: n1, duration_ms: 1500, node_name: "${NODE_NAME:-unknown}" }
