# Follows kubeadm's etcd on this node, and posts to the central tier, which finds the incidents.
state_dir: ${STATE_DIR:-/var/lib/etcdship}
telemetry:
  address: ${TELEMETRY:-127.0.0.1:9598}

sources:
  etcd:
    type: file
    include: ["${POD_LOGS:-/var/log/pods}/kube-system_etcd-*/etcd"]
    follow: true
    # A first rollout can take longer than the central tier waits for the other members' old logs.
    read_from: end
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

sinks:
  central:
    type: http
    inputs: [parsed]
    uri: ${CENTRAL_URL:-https://localhost:8686}/?cluster_name=${CLUSTER_NAME:-}
    compression: gzip
    include_samples: true
    tls:
      ca_file: ${CA_FILE:-/run/secrets/etcdship/ca.crt}
    auth:
      strategy: bearer
      token: { file: "${TOKEN_FILE:-/run/secrets/etcdship/token}" }
    buffer: { type: disk, max_size: 256MiB }

tests:
  - name: a line at level info is sent, and no incident is
    inputs:
      - insert_at: etcd
        lines: |
          2026-01-05T10:00:00.1Z stderr F {"level":"info","ts":"2026-01-05T10:00:00.000Z","logger":"raft","msg":"raft.node: a1 lost leader b2 at term 2"}
    outputs:
      - extract_from: central
        records:
          - { event_name: raft.leader_lost }
