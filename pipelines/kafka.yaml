# A sidecar that follows etcd's log and produces it to a Kafka topic. Incident events also go to a
# topic of their own, for consumers that want nothing else. Both topics must exist.
#
#   CLUSTER_NAME=prod-eu KAFKA_BOOTSTRAP=kafka:9092 etcdship run pipelines/kafka.yaml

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
  # Shows a dead member and a space alarm, of which the log says nothing. Add it to the inputs of `parsed`.
  # metrics: { type: etcd_metrics, endpoints: ["http://127.0.0.1:2381"] }

transforms:
  parsed:
    type: parse_etcd
    inputs: [etcd]
    cluster_name: ${CLUSTER_NAME:-}
  # Marks the evidence of incidents, and adds an event when one opens, changes or closes.
  tagged:
    type: incidents
    inputs: [parsed]
  events:
    type: filter
    inputs: [tagged]
    record_type: incident

sinks:
  # The key is the cluster's name, so a cluster's records stay in order.
  kafka:
    type: kafka
    inputs: [tagged]
    bootstrap_servers: ${KAFKA_BOOTSTRAP:-localhost:9092}
    topic: ${KAFKA_TOPIC:-etcd-logs}
    compression: zstd
    # For a central tier that reads the topic.
    include_samples: true
    # tls: { ca_file: ca.pem }
    # sasl: { mechanism: SCRAM-SHA-512, username: etcdship, password: "${KAFKA_PASSWORD}" }
  incidents:
    type: kafka
    inputs: [events]
    bootstrap_servers: ${KAFKA_BOOTSTRAP:-localhost:9092}
    topic: ${KAFKA_INCIDENTS_TOPIC:-etcd-incidents}

tests:
  - name: an ordinary line has its key, and stays out of the topic of incidents
    inputs:
      - lines: |
          {"level":"debug","ts":"2026-01-05T10:00:01.000Z","msg":"sending heartbeat"}
    outputs:
      - extract_from: kafka
        records:
          - { message: sending heartbeat }
    no_outputs_from: [incidents]

  - name: an incident reaches both topics
    inputs:
      - lines: |
          {"level":"warn","ts":"2026-01-05T10:00:05.000Z","msg":"alarm raised","alarm":"NOSPACE","from":"a1"}
    outputs:
      - extract_from: kafka
        contains: [{ record_type: log }, { record_type: incident }]
      - extract_from: incidents
        conditions: ['record_type == "incident" && incident_kind == "no_space"']
