# Fewer records for a log bill that is charged by volume, with every slow request and incident kept.
#
#   ETCD_LOGS=examples/outage etcdship run pipelines/low-volume.yaml
#
# The counts add up to the lines that were read:
#
#   ENCODING=json etcdship run pipelines/low-volume.yaml |
#     jq -n '[inputs | select(.record_type == "log" or .record_type == "summary") | .line_count // 1] | add'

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
    cluster_name: ${CLUSTER_NAME:-}
  # It must see every line, and it tells `condense` which lines are one request.
  tagged:
    type: incidents
    inputs: [parsed]
  # A request's apply, trace and stats lines become one record. A line that repeats is sent at once,
  # and its repeats as one `summary` for each window. Loki refuses what is over an hour out of order.
  condensed:
    type: condense
    inputs: [tagged]
    window: ${WINDOW:-1h}
  # The place in etcd's source follows from the version and the event.
  lean:
    type: fields
    inputs: [condensed]
    remove: [caller]

sinks:
  # Put your own sink here; pipelines/loki.yaml and the others show how.
  out:
    type: stdout
    inputs: [lean]
    encoding: { codec: "${ENCODING:-compact}" }

tests:
  - name: the three lines of a request become one record with the facts of each
    inputs:
      - lines: |
          {"level":"warn","ts":"2026-01-05T10:00:02.000100Z","msg":"apply request took too long","took":"2s","expected-duration":"100ms","prefix":"read-only range ","request":"key:\"/registry/pods/shop/cart-0\" ","response":"","error":"etcdserver: leader changed"}
          {"level":"info","ts":"2026-01-05T10:00:02.000200Z","msg":"trace[7] range","detail":"{range_begin:/registry/pods/shop/cart-0; range_end:; }","duration":"2.0002s","start":"2026-01-05T10:00:00Z","steps":["trace[7] 'agreement among raft nodes before linearized reading'  (duration: 1.9s)"]}
          {"level":"warn","ts":"2026-01-05T10:00:02.000300Z","msg":"request stats","start time":"2026-01-05T10:00:00Z","time spent":"2.0003s","remote":"192.0.2.7:51664","response type":"/etcdserverpb.KV/Range","request size":41,"response size":0,"request content":"key:\"/registry/pods/shop/cart-0\" "}
    outputs:
      - extract_from: out
        where: record_type == "log"
        records:
          - line_count: 3
            k8s_name: cart-0
            error_type: leader_changed
            slowest_step_ms: 1900
            duration_ms: 2000.3
            client_address: 192.0.2.7:51664
  - name: repeats become a summary, but another client is not a repeat
    inputs:
      - lines: |
          {"level":"warn","ts":"2026-01-05T10:00:01Z","msg":"rejected connection","remote-addr":"192.0.2.7:40001","error":"EOF"}
          {"level":"warn","ts":"2026-01-05T10:00:11Z","msg":"rejected connection","remote-addr":"192.0.2.7:40002","error":"EOF"}
          {"level":"warn","ts":"2026-01-05T10:00:15Z","msg":"rejected connection","remote-addr":"192.0.2.8:40003","error":"EOF"}
          {"level":"warn","ts":"2026-01-05T10:00:21Z","msg":"rejected connection","remote-addr":"192.0.2.7:40004","error":"EOF"}
    outputs:
      - extract_from: out
        records:
          - { record_type: log, client_address: "192.0.2.7:40001" }
          - { record_type: log, client_address: "192.0.2.8:40003" }
          - record_type: summary
            line_count: 2
            first_timestamp: "2026-01-05T10:00:11.000000Z"
            timestamp: "2026-01-05T10:00:21.000000Z"
  - name: incidents are still told
    inputs:
      - lines: |
          {"level":"info","ts":"2026-01-05T10:00:01Z","logger":"raft","msg":"raft.node: 4d7dde3b0e626dad elected leader 52f38ff54b4a4b65 at term 2"}
          {"level":"info","ts":"2026-01-05T10:10:01Z","logger":"raft","msg":"raft.node: 4d7dde3b0e626dad lost leader 52f38ff54b4a4b65 at term 2"}
          {"level":"info","ts":"2026-01-05T10:10:02Z","logger":"raft","msg":"raft.node: 4d7dde3b0e626dad elected leader 4d7dde3b0e626dad at term 3"}
    outputs:
      - extract_from: out
        contains:
          - { record_type: incident, incident_kind: leader_change }
