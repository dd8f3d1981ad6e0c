# Reads all three members, so that it can tell an outage from one member that is cut off.
state_dir: ${STATE_DIR:-/var/lib/etcdship}
telemetry:
  address: ${TELEMETRY:-127.0.0.1:9598}

sources:
  log_1: { type: file, include: ["${ETCD_LOGS:-/var/log/etcd}/etcd-1.log"], follow: true }
  log_2: { type: file, include: ["${ETCD_LOGS:-/var/log/etcd}/etcd-2.log"], follow: true }
  log_3: { type: file, include: ["${ETCD_LOGS:-/var/log/etcd}/etcd-3.log"], follow: true }
  metrics_1: { type: etcd_metrics, endpoints: ["http://etcd-1:2379"] }
  metrics_2: { type: etcd_metrics, endpoints: ["http://etcd-2:2379"] }
  metrics_3: { type: etcd_metrics, endpoints: ["http://etcd-3:2379"] }

transforms:
  etcd_1: { type: parse_etcd, inputs: [log_1, metrics_1], cluster_name: demo, member_name: etcd-1, heartbeat: 15s }
  etcd_2: { type: parse_etcd, inputs: [log_2, metrics_2], cluster_name: demo, member_name: etcd-2, heartbeat: 15s }
  etcd_3: { type: parse_etcd, inputs: [log_3, metrics_3], cluster_name: demo, member_name: etcd-3, heartbeat: 15s }
  tagged: { type: incidents, inputs: [etcd_1, etcd_2, etcd_3] }

# With a buffer each, either goes on while the other is starting or stopped.
sinks:
  loki:
    type: loki
    inputs: [tagged]
    endpoint: ${LOKI_URL:-http://localhost:3100}
    buffer: { type: disk, max_size: 64MiB }
  kafka:
    type: kafka
    inputs: [tagged]
    bootstrap_servers: ${KAFKA_BOOTSTRAP:-localhost:9092}
    topic: etcd-logs
    buffer: { type: disk, max_size: 64MiB }

tests:
  - name: a lost leader reaches both destinations under its member's name
    inputs:
      - insert_at: log_2
        lines: |
          {"level":"info","ts":"2026-01-05T10:00:00.000Z","logger":"raft","msg":"raft.node: a1 lost leader b2 at term 2"}
    outputs:
      - extract_from: loki
        contains: [{ event_name: raft.leader_lost, member_name: etcd-2 }]
      - extract_from: kafka
        contains: [{ event_name: incident.opened }]
