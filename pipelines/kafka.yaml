# etcd's logs to a Kafka topic, keyed by the cluster's name.
#
#   ETCD_LOGS=etcd.log KAFKA_BOOTSTRAP=localhost:9092 etcdship run pipelines/kafka.yaml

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
  kafka:
    type: kafka
    inputs: [tagged]
    bootstrap_servers: ${KAFKA_BOOTSTRAP:-localhost:9092}
    topic: ${KAFKA_TOPIC:-etcd-logs}
    compression: zstd
    # tls: { ca_file: ca.pem }
    # sasl: { mechanism: SCRAM-SHA-512, username: etcdship, password: "${KAFKA_PASSWORD}" }
