# Fewer records for a log bill that is charged by volume, with every slow request and incident kept.
#
#   ETCD_LOGS=examples/outage etcdship run pipelines/low-volume.yaml
#
# The counts add up to the lines that were read:
#
#   jq -n '[inputs | select(.record_type == "log" or .record_type == "summary") | .line_count // 1] | add'

# Resume where the last run stopped, with whatever `condense` was holding back.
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
  # It must see every line, and it tells `condense` which lines are one request.
  tagged:
    type: incidents
    inputs: [parsed]
  # A request's apply, trace and stats lines become one record. A line that repeats is sent at once,
  # and its repeats as one `summary` when the window ends.
  condensed:
    type: condense
    inputs: [tagged]
    window: ${WINDOW:-1h}
  # What is the same on every line of its kind, or is in the record already under another name.
  lean:
    type: fields
    inputs: [condensed]
    remove:
      - etcd.start time
      - etcd.time spent
      - etcd.remote
      - etcd.end
      - etcd.step_count
      - etcd.expected-duration

sinks:
  # Put your own sink here; pipelines/loki.yaml and the others show how.
  out:
    type: stdout
    inputs: [lean]
