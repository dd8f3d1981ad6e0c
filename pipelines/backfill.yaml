# Old files to Loki, once: a folder of rotated logs, a support bundle, or both. Members are merged
# by time, so an incident is judged on all their logs. The run ends by itself, with status 0 only if
# everything arrived.
#
#   CLUSTER_NAME=prod-eu ETCD_LOGS=bundle.tar.gz etcdship run pipelines/backfill.yaml
#
# Then query: {job="etcd", backfill="true"}

sources:
  etcd:
    type: file
    # Files, folders, archives and globs, compressed or not.
    include: ["${ETCD_LOGS:-/var/log/pods/kube-system_etcd-*/etcd}"]

transforms:
  parsed:
    type: parse_etcd
    inputs: [etcd]
    cluster_name: ${CLUSTER_NAME:-}
    # For lines whose times name no zone, as those of etcd 3.3 and of syslog.
    timezone: ${LOG_TIMEZONE:-UTC}
  # Marks the evidence of incidents, and adds an event when one opens, changes or closes.
  tagged:
    type: incidents
    inputs: [parsed]
  # Set UNTIL to when live shipping began, so that nothing is stored twice.
  missing:
    type: filter
    inputs: [tagged]
    since: ${SINCE:-2000-01-01}
    until: ${UNTIL:-2100-01-01}

sinks:
  loki:
    type: loki
    inputs: [missing]
    endpoint: ${LOKI_URL:-http://localhost:3100}
    # By default Loki refuses entries older than a week. `now` files them under the time of shipping,
    # and each line keeps its own `timestamp`. Use `event` if your Loki takes old entries.
    timestamp: ${LOKI_TIMESTAMP:-now}
    # Streams of their own, apart from the live ones.
    labels: { backfill: "true" }
    # Long enough to outlast a rate limit or a restart.
    retry_for: 5m

tests:
  - name: two members and two formats are merged by time
    inputs:
      - lines: |
          {"level":"warn","ts":"2026-01-05T10:00:03.000Z","msg":"apply request took too long","took":"1.5s","prefix":"read-only range ","request":"key:\"/registry/pods/shop/cart\" "}
          {"level":"warn","ts":"2026-01-05T10:00:05.000Z","msg":"alarm raised","alarm":"NOSPACE","from":"a1"}
      - lines: |
          2026-01-05 10:00:04.000000 W | wal: sync duration of 2.5s, expected less than 1s
    outputs:
      - extract_from: loki
        where: record_type == "log"
        records:
          - { timestamp: "2026-01-05T10:00:03.000000Z", tags: [slow_request] }
          - { timestamp: "2026-01-05T10:00:04.000000Z", tags: [slow_disk] }
          - { timestamp: "2026-01-05T10:00:05.000000Z", tags: [no_space] }
