# Pages for incidents through Alertmanager, and sends every record to Loki. Pages go on while Loki is down.
#
#   CLUSTER_NAME=prod-eu ETCD_LOGS=/var/log/etcd ALERTMANAGER_URL=http://alertmanager:9093 \
#     LOKI_URL=http://loki:3100 etcdship run pipelines/alerts.yaml
#
# Read the logs of all members: from its own log alone, a member that is cut off looks like an outage.

# Holds the positions, Loki's buffer and the open alerts, so that a restart forgets none of them.
state_dir: ${STATE_DIR:-/var/lib/etcdship}

sources:
  etcd:
    type: file
    include: ["${ETCD_LOGS:-/var/log/pods/kube-system_etcd-*/etcd}"]
    # Alerts expire unless a running etcdship renews them.
    follow: ${FOLLOW:-true}
  # Shows a dead member and a space alarm, of which the log says nothing. Add it to the inputs of `parsed`.
  # metrics: { type: etcd_metrics, endpoints: ["http://127.0.0.1:2381"] }

transforms:
  parsed:
    type: parse_etcd
    inputs: [etcd]
    # The alert's `cluster_name` label.
    cluster_name: ${CLUSTER_NAME:-}
  tagged:
    type: incidents
    inputs: [parsed]
  # Do not filter by severity here: the sink must also see an incident ease and close.
  incident_events:
    type: filter
    inputs: [tagged]
    condition: record_type == "incident"

sinks:
  pager:
    type: alertmanager
    inputs: [incident_events]
    # List every Alertmanager of a cluster, not a load balancer.
    endpoints: ["${ALERTMANAGER_URL:-http://localhost:9093}"]
    min_severity: critical
    # A full database and corruption page at once.
    for: ${PAGE_AFTER:-30s}
    # labels: { team: platform }
    # annotations: { runbook_url: "https://wiki.example.com/etcd#{{ incident_kind }}" }

  loki:
    type: loki
    # With the incident events, so that an alert's `incident_id` finds its whole story.
    inputs: [tagged]
    endpoint: ${LOKI_URL:-http://localhost:3100}
    # Holds Loki's records while it is down. Once this is full the reading stops, which is itself paged.
    buffer: { type: disk, max_size: "${LOKI_BUFFER:-256MiB}" }

tests:
  - name: the pager sees an outage open, grow critical and close
    inputs:
      - lines: |
          {"level":"info","ts":"2026-01-05T10:00:00.000Z","logger":"raft","msg":"raft.node: a1 lost leader b2 at term 2"}
          {"level":"info","ts":"2026-01-05T10:00:05.000Z","logger":"raft","msg":"a1 is starting a new election at term 2"}
          {"level":"info","ts":"2026-01-05T10:01:00.000Z","logger":"raft","msg":"raft.node: a1 elected leader b2 at term 3"}
          {"level":"info","ts":"2026-01-05T10:02:00.000Z","msg":"compact tree index","revision":7}
    outputs:
      - extract_from: pager
        records:
          - { event_name: incident.opened }
          - { event_name: incident.updated, incident_kind: quorum_loss, incident_severity: critical }
          - { event_name: incident.closed, incident: { close_reason: recovered } }
      - { extract_from: loki, where: record_type == "log", count: 4 }

  - name: a full database is critical from its first line
    inputs:
      - lines: |
          {"level":"warn","ts":"2026-01-05T10:00:05.000Z","msg":"alarm raised","alarm":"NOSPACE","from":"a1"}
    outputs:
      - extract_from: pager
        contains:
          - { event_name: incident.opened, incident_kind: no_space, incident_severity: critical }

  - name: a healthy member reaches only Loki
    inputs:
      - lines: |
          {"level":"info","ts":"2026-01-05T10:00:01.000Z","msg":"serving client traffic securely"}
    outputs:
      - { extract_from: loki, count: 1 }
    no_outputs_from: [pager]
