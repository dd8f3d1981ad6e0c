# etcd's logs to any collector that takes a POST of NDJSON.
#
#   ETCD_LOGS=etcd.log COLLECTOR_URL=http://localhost:8080/ingest etcdship run pipelines/http.yaml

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
  collector:
    type: http
    inputs: [tagged]
    uri: ${COLLECTOR_URL:-http://localhost:8080/ingest}
    compression: gzip
    # A secret in a file is read for each request, so it can be rotated.
    # auth: { strategy: bearer, token: { file: token.txt } }
