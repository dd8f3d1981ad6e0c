# Takes what Fluent Bit posts. See fluent-bit.yaml.
#
#   etcdship run integrations/fluent-bit-http/etcdship.yaml

# What is known of each member, and open incidents, are kept here over a restart.
state_dir: ${STATE_DIR:-/var/lib/etcdship}

sources:
  agent:
    type: http
    address: 127.0.0.1:${ETCDSHIP_PORT:-8686}

transforms:
  parsed: { type: parse_etcd, inputs: [agent] }
  tagged: { type: incidents, inputs: [parsed] }

sinks:
  # Put your own sinks here.
  out:
    type: file
    inputs: [tagged]
    path: ${OUT_DIR:-out}/etcd.ndjson

tests:
  - name: an alarm is passed on, and opens an incident
    inputs:
      - lines: |
          {"level":"warn","ts":"2026-01-05T10:00:05.000Z","msg":"alarm raised","alarm":"NOSPACE","from":"a1"}
    outputs:
      - extract_from: out
        contains: [{ message: alarm raised }, { record_type: incident, incident_kind: no_space }]
