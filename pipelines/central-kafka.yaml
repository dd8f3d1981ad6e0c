# One instance of a central tier that reads a Kafka topic keyed by cluster name. Start as many as the
# load needs: they share the partitions. It ships every record to Loki, and the incident events to a
# topic of their own, from which one etcdship can page. See docs/fleet.md.
#
#   KAFKA_BOOTSTRAP=kafka:9092 LOKI_URL=http://loki:3100 etcdship run pipelines/central-kafka.yaml

# There is no `state_dir`: offsets and state are kept in Kafka.
# Metrics, probes and the open incidents.
# telemetry: { address: "127.0.0.1:9598" }

sources:
  fleet:
    type: kafka
    bootstrap_servers: ${KAFKA_BOOTSTRAP:-localhost:9092}
    topics: ["${KAFKA_TOPIC:-etcd-logs}"]
    group_id: ${KAFKA_GROUP:-etcdship}
    # tls: { ca_file: ca.pem }
    # sasl: { mechanism: SCRAM-SHA-512, username: etcdship, password: "${KAFKA_PASSWORD}" }

transforms:
  # No `cluster_name` here: each message brings its own.
  parsed:
    type: parse_etcd
    inputs: [fleet]
  # State follows a partition under this name, so it must be the same in every instance.
  tagged:
    type: incidents
    inputs: [parsed]
  events:
    type: filter
    inputs: [tagged]
    record_type: incident

sinks:
  loki:
    type: loki
    inputs: [tagged]
    endpoint: ${LOKI_URL:-http://localhost:3100}
  incidents:
    type: kafka
    inputs: [events]
    bootstrap_servers: ${KAFKA_BOOTSTRAP:-localhost:9092}
    topic: ${KAFKA_INCIDENTS_TOPIC:-etcd-incidents}

tests:
  - name: only the incident's events reach the topic of incidents
    inputs:
      - lines: |
          {"level":"warn","ts":"2026-01-05T10:00:05.000Z","msg":"alarm raised","alarm":"NOSPACE","from":"a1"}
    outputs:
      - extract_from: loki
        contains: [{ record_type: log }, { record_type: incident }]
      - extract_from: incidents
        conditions: ['record_type == "incident" && incident_kind == "no_space"']
