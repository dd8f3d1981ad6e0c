# etcd's logs to Loki.
#
#   ETCD_LOGS=etcd.log LOKI_URL=http://localhost:3100 etcdship run pipelines/loki.yaml
#
# Then query: {job="etcd"} | tags=~"(.*,)?no_leader(,.*)?"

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
    # By default Loki refuses entries older than a week. `now` gets an old log in.
    timestamp: ${LOKI_TIMESTAMP:-event}
    # Beside job, instance, record_type and cluster_name.
    labels: { env: production }
    # tenant_id: team-a
    # auth: { strategy: basic, user: etcdship, password: "${LOKI_PASSWORD}" }
