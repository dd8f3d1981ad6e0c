# Two branches to two files: every record as JSON, and the slow requests for a person to read.
#
#   ETCD_LOGS=examples/outage etcdship run pipelines/file.yaml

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
  slow:
    type: filter
    inputs: [tagged]
    slower_than: 1s

sinks:
  # Files are appended to, and their folders are created.
  everything:
    type: file
    inputs: [tagged]
    path: ${OUT_DIR:-out}/etcd.ndjson
  slow_requests:
    type: file
    inputs: [slow]
    path: ${OUT_DIR:-out}/slow.txt
    encoding: { codec: pretty }
