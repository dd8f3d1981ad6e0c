# A sidecar that follows etcd's log and POSTs it as NDJSON, to any collector that takes that.
#
#   CLUSTER_NAME=prod-eu COLLECTOR_URL=https://logs.example.com/ingest etcdship run pipelines/http.yaml

# Positions are kept here, so that a restart resumes where the last run stopped. In a pod, mount a
# volume that outlives the container.
state_dir: ${STATE_DIR:-/var/lib/etcdship}

sources:
  etcd:
    type: file
    # The kubelet's folder for etcd's container. Rotated files are found too, and read oldest first.
    include: ["${ETCD_LOGS:-/var/log/pods/kube-system_etcd-*/etcd}"]
    # `false` ends the run at the end of the files.
    follow: ${FOLLOW:-true}

transforms:
  parsed:
    type: parse_etcd
    inputs: [etcd]
    cluster_name: ${CLUSTER_NAME:-}
  # Marks the evidence of incidents, and adds an event when one opens, changes or closes.
  tagged:
    type: incidents
    inputs: [parsed]
  # A tag of your own, to search for at the other end.
  marked:
    type: tag
    inputs: [tagged]
    rules:
      # A controller that cannot renew its lease in time gives up its leadership.
      slow_lease: k8s_resource == "leases" && duration_ms > 1000
  # After `incidents`, which needs to see every line.
  wanted:
    type: filter
    inputs: [marked]
    level: info

sinks:
  collector:
    type: http
    inputs: [wanted]
    uri: ${COLLECTOR_URL:-http://localhost:8080/ingest}
    compression: gzip
    # A secret in a file is read for each request, so it can be rotated.
    # auth: { strategy: bearer, token: { file: token.txt } }

tests:
  - name: debug lines stay behind
    inputs:
      - lines: |
          {"level":"debug","ts":"2026-01-05T10:00:01.000Z","msg":"sending heartbeat"}
          {"level":"info","ts":"2026-01-05T10:00:04.000Z","logger":"raft","msg":"raft.node: a1 lost leader b2 at term 3"}
    outputs:
      - extract_from: collector
        where: record_type == "log"
        records:
          - { event_name: raft.leader_lost }

  - name: a slow lease is tagged, and a slow pod is not
    inputs:
      - lines: |
          {"level":"warn","ts":"2026-01-05T10:00:03.000Z","msg":"apply request took too long","took":"1.5s","prefix":"read-only range ","request":"key:\"/registry/pods/shop/cart\" "}
          {"level":"warn","ts":"2026-01-05T10:00:04.000Z","msg":"apply request took too long","took":"1.5s","prefix":"read-only range ","request":"key:\"/registry/leases/kube-system/kube-scheduler\" "}
    outputs:
      - extract_from: collector
        where: '"slow_lease" in tags'
        records:
          - { k8s_name: kube-scheduler }
