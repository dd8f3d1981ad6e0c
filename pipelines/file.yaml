# Sorts a log into files, with no server: every record as JSON, and the incidents and the slow
# requests for a person to read.
#
#   ETCD_LOGS=examples/outage etcdship run pipelines/file.yaml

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
  sorted:
    type: route
    inputs: [tagged]
    route:
      incidents: record_type == "incident"
      # etcd logs up to three lines of a slow request, and only the first is primary.
      slow: request_primary && duration_ms > 1000

sinks:
  # Files are appended to, and their folders are created.
  everything:
    type: file
    inputs: [tagged]
    path: ${OUT_DIR:-out}/etcd.ndjson
  incidents:
    type: file
    inputs: [sorted.incidents]
    path: ${OUT_DIR:-out}/incidents.txt
    encoding: { codec: pretty }
  slow_requests:
    type: file
    inputs: [sorted.slow]
    path: ${OUT_DIR:-out}/slow.txt
    encoding: { codec: pretty }

tests:
  - name: only requests over a second count as slow
    inputs:
      - lines: |
          {"level":"warn","ts":"2026-01-05T10:00:03.000Z","msg":"apply request took too long","took":"1.5s","prefix":"read-only range ","request":"key:\"/registry/pods/shop/cart\" "}
          {"level":"warn","ts":"2026-01-05T10:00:04.000Z","msg":"apply request took too long","took":"200ms","prefix":"read-only range ","request":"key:\"/registry/pods/shop/till\" "}
    outputs:
      - extract_from: slow_requests
        records: [{ k8s_name: cart }]
      - extract_from: sorted._unmatched
        records: [{ k8s_name: till }]

  - name: an alarm is an incident, and no slow request
    inputs:
      - lines: |
          {"level":"warn","ts":"2026-01-05T10:00:05.000Z","msg":"alarm raised","alarm":"NOSPACE","from":"a1"}
    outputs:
      - extract_from: incidents
        conditions: ['incident.kind == "no_space"']
    no_outputs_from: [slow_requests]
