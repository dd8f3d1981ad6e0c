# A central tier for teams that share nothing. Each cluster posts with a token of its own and gets a Loki tenant of its
# own. Routine lines are dropped, warnings also go to Kafka, and critical incidents page.
#
#   TOKEN_DIR=/etc/etcdship/tokens LOKI_URL=http://loki:3100 KAFKA_BOOTSTRAP=kafka:9092 \
#     ALERTMANAGER_URL=http://alertmanager:9093 etcdship run pipelines/fleet.yaml

state_dir: ${STATE_DIR:-/var/lib/etcdship}

sources:
  senders:
    type: http
    address: ${LISTEN:-127.0.0.1:8686}
    # All that is sent with a token gets the name of its cluster. A file has one token to a line.
    auth:
      clusters:
        prod-eu: [{ file: "${TOKEN_DIR:-/etc/etcdship/tokens}/prod-eu" }]
        prod-us: [{ file: "${TOKEN_DIR:-/etc/etcdship/tokens}/prod-us" }]
    # tls: { crt_file: /etc/etcdship/tls.crt, key_file: /etc/etcdship/tls.key }

transforms:
  parsed:
    type: parse_etcd
    inputs: [senders]
    # Taken from the agents' envelopes, where they have it.
    envelope_labels: [region]
  # Before anything is dropped, as it needs every line.
  tagged:
    type: incidents
    inputs: [parsed]
  without_noise:
    type: filter
    inputs: [tagged]
    condition: level >= "warn" || has(incident_id) || !(level == "debug" || "compaction" in tags)
  shaped:
    type: fields
    inputs: [without_noise]
    add: { labels.team: platform }
    set: { duration_s: duration_ms / 1000.0 }
  # A record goes to each output whose condition it meets.
  sorted:
    type: route
    inputs: [shaped]
    route:
      warnings: record_type == "log" && level >= "warn"
      incidents: record_type == "incident"

sinks:
  loki:
    type: loki
    inputs: [shaped]
    endpoint: ${LOKI_URL:-http://localhost:3100}
    tenant_id: "{{ cluster_name }}"
    labels: { team: "{{ labels.team }}" }
  warnings:
    type: kafka
    inputs: [sorted.warnings]
    bootstrap_servers: ${KAFKA_BOOTSTRAP:-localhost:9092}
    topic: ${KAFKA_TOPIC:-etcd-warnings}
  pager:
    type: alertmanager
    inputs: [sorted.incidents]
    endpoints: ["${ALERTMANAGER_URL:-http://localhost:9093}"]

tests:
  - name: a warning in an agent's envelope gets its labels and seconds, and reaches Loki and Kafka
    inputs:
      - cluster_name: prod-eu
        lines: |
          {"region":"eu-west-1","host":"cp-1","log":"{\"level\":\"warn\",\"ts\":\"2026-01-05T10:00:02Z\",\"msg\":\"slow fdatasync\",\"took\":\"2.5s\"}"}
    outputs:
      - extract_from: warnings
        records:
          - { cluster_name: prod-eu, duration_s: 2.5, labels: { region: eu-west-1, team: platform } }
      - { extract_from: loki, where: record_type == "log", count: 1 }

  - name: compactions are dropped, and other routine lines reach only Loki
    inputs:
      - cluster_name: prod-eu
        lines: |
          {"level":"info","ts":"2026-01-05T10:00:01Z","msg":"compact tree index","revision":7}
          {"level":"info","ts":"2026-01-05T10:00:02Z","msg":"serving client traffic securely"}
    outputs:
      - extract_from: loki
        records: [{ message: serving client traffic securely, duration_s: null }]
    no_outputs_from: [warnings, pager]

  - name: a full database pages for its own cluster alone
    inputs:
      - cluster_name: prod-eu
        lines: |
          {"level":"info","ts":"2026-01-05T10:00:04Z","msg":"serving client traffic securely"}
      - cluster_name: prod-us
        lines: |
          {"level":"warn","ts":"2026-01-05T10:00:05Z","msg":"alarm raised","alarm":"NOSPACE","from":"a1"}
    outputs:
      - extract_from: pager
        conditions: ['cluster_name == "prod-us" && incident_kind == "no_space" && incident_severity == "critical"']
