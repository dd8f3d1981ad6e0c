# A sidecar that follows etcd's log and pushes it to Loki.
#
#   CLUSTER_NAME=prod-eu LOKI_URL=http://loki:3100 etcdship run pipelines/loki.yaml
#
# Then query: {job="etcd"} | tags=~"(.*,)?no_leader(,.*)?"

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

sinks:
  loki:
    type: loki
    inputs: [tagged]
    endpoint: ${LOKI_URL:-http://localhost:3100}
    # Beside job, instance, record_type and cluster_name.
    labels: { env: "${ENVIRONMENT:-production}" }
    # While Loki is down, records wait here, even if the kubelet deletes their files meanwhile.
    buffer: { type: disk, max_size: 256MiB }
    # tenant_id: team-a
    # auth: { strategy: basic, user: etcdship, password: "${LOKI_PASSWORD}" }

tests:
  - name: a slow read arrives with its object and its duration
    inputs:
      - lines: |
          {"level":"warn","ts":"2026-01-05T10:00:03.000Z","msg":"apply request took too long","took":"1.5s","prefix":"read-only range ","request":"key:\"/registry/pods/shop/cart\" "}
    outputs:
      - extract_from: loki
        where: record_type == "log"
        records:
          - { event_name: request.slow_apply, k8s_resource: pods, k8s_name: cart, duration_ms: 1500 }

  - name: a full database is a critical incident
    inputs:
      - lines: |
          {"level":"warn","ts":"2026-01-05T10:00:05.000Z","msg":"alarm raised","alarm":"NOSPACE","from":"a1"}
    outputs:
      - extract_from: loki
        contains:
          - { record_type: incident, incident: { status: opened, kind: no_space, severity: critical } }
