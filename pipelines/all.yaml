# Every record to Loki, Kafka and an HTTP collector. The slowest sets the pace. If one gives up, the
# others still get everything, and the exit status is 1.
#
#   ETCD_LOGS=etcd.log etcdship run pipelines/all.yaml

# Resume where the last run stopped.
# state_dir: /var/lib/etcdship

sources:
  etcd:
    type: file
    # Files, folders, archives and globs. Rotated files are read oldest first.
    include: ["${ETCD_LOGS:-/var/log/pods/kube-system_etcd-*/etcd}"]
    # `true` keeps reading, across rotation.
    follow: ${FOLLOW:-false}

transforms:
  parsed:
    type: parse_etcd
    inputs: [etcd]
    cluster_name: ${CLUSTER_NAME:-my-cluster}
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
