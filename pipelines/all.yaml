# Every record to Loki, Kafka and an HTTP collector, once. The slowest sets the pace. If one gives
# up, the others still get everything, and the exit status is 1.
#
#   ETCD_LOGS=etcd.log etcdship run pipelines/all.yaml

sources:
  etcd:
    type: file
    # Files, folders, archives and globs. Rotated files are read oldest first.
    include: ["${ETCD_LOGS:-/var/log/pods/kube-system_etcd-*/etcd}"]

transforms:
  parsed:
    type: parse_etcd
    inputs: [etcd]
    cluster_name: ${CLUSTER_NAME:-}
  # Marks the evidence of incidents, and adds an event when one opens, changes or closes.
  tagged:
    type: incidents
    inputs: [parsed]

sinks:
  loki:
    type: loki
    inputs: [tagged]
    endpoint: ${LOKI_URL:-http://localhost:3100}
    timestamp: ${LOKI_TIMESTAMP:-event}
  kafka:
    type: kafka
    inputs: [tagged]
    bootstrap_servers: ${KAFKA_BOOTSTRAP:-localhost:9092}
    topic: ${KAFKA_TOPIC:-etcd-logs}
  collector:
    type: http
    inputs: [tagged]
    uri: ${COLLECTOR_URL:-http://localhost:8080/ingest}

tests:
  - name: each destination gets every line
    inputs:
      - lines: |
          {"level":"debug","ts":"2026-01-05T10:00:01.000Z","msg":"sending heartbeat"}
          {"level":"warn","ts":"2026-01-05T10:00:03.000Z","msg":"apply request took too long","took":"1.5s","prefix":"read-only range ","request":"key:\"/registry/pods/shop/cart\" "}
    outputs:
      - { extract_from: loki, where: record_type == "log", count: 2 }
      - { extract_from: kafka, where: record_type == "log", count: 2 }
      - { extract_from: collector, where: record_type == "log", count: 2 }
