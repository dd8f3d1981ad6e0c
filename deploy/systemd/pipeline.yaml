# Follows etcd's unit in the journal, and pushes its records to Loki. The variables are set in
# /etc/default/etcdship. A change to this file is picked up within a second.

# Holds the journal's cursor. systemd sets the variable.
state_dir: ${STATE_DIRECTORY:-/var/lib/etcdship}

telemetry:
  address: ${TELEMETRY_ADDRESS:-127.0.0.1:9598}

sources:
  etcd:
    type: journald
    # Never etcdship's own unit: each complaint about a sink would be one more record for it.
    include_units: ["${ETCD_UNIT:-etcd.service}"]
  # Shows a dead member and a space alarm, of which the log says nothing.
  metrics:
    type: etcd_metrics
    endpoints: ["${METRICS_URL:-http://127.0.0.1:2379}"]
    # Under cgroup v2, and v1.
    cgroups:
      - /sys/fs/cgroup/system.slice/${ETCD_UNIT:-etcd.service}
      - /sys/fs/cgroup/cpu/system.slice/${ETCD_UNIT:-etcd.service}

transforms:
  parsed:
    type: parse_etcd
    inputs: [etcd, metrics]
    cluster_name: ${CLUSTER_NAME:-}
    # Tells a quiet etcd from a dead shipper.
    heartbeat: 1m
  # Marks the evidence of incidents, and adds an event when one opens, changes or closes.
  tagged:
    type: incidents
    inputs: [parsed]

sinks:
  loki:
    type: loki
    inputs: [tagged]
    endpoint: ${LOKI_URL:-http://localhost:3100}
    # auth: { strategy: basic, user: etcdship, password: "${LOKI_PASSWORD}" }

tests:
  - name: a journal entry arrives with its host and its duration
    inputs:
      - insert_at: etcd
        lines: |
          {"__REALTIME_TIMESTAMP":"1767607202000000","_HOSTNAME":"cp-1","_TRANSPORT":"stdout","SYSLOG_IDENTIFIER":"etcd","MESSAGE":"{\"level\":\"warn\",\"ts\":\"2026-01-05T10:00:02Z\",\"msg\":\"slow fdatasync\",\"took\":\"2.5s\"}"}
    outputs:
      - extract_from: loki
        where: record_type == "log"
        records:
          - { event_name: disk.slow_fsync, node_name: cp-1, duration_ms: 2500 }

  - name: a full database is a critical incident
    inputs:
      - insert_at: etcd
        lines: |
          {"level":"warn","ts":"2026-01-05T10:00:05.000Z","msg":"alarm raised","alarm":"NOSPACE","from":"a1"}
    outputs:
      - extract_from: loki
        contains:
          - { record_type: incident, incident: { status: opened, kind: no_space, severity: critical } }
