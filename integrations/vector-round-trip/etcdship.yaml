# Takes what Vector posts, and posts records back. See vector.yaml.
#
#   etcdship run integrations/vector-round-trip/etcdship.yaml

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
  # Vector's request is answered when its own sinks have the records, or else this sink's disk buffer.
  out:
    type: http
    inputs: [tagged]
    uri: http://127.0.0.1:${RETURN_PORT:-8687}/

tests:
  - name: an alarm is passed on, and opens an incident
    inputs:
      - lines: |
          {"level":"warn","ts":"2026-01-05T10:00:05.000Z","msg":"alarm raised","alarm":"NOSPACE","from":"a1"}
    outputs:
      - extract_from: out
        contains: [{ message: alarm raised }, { record_type: incident, incident_kind: no_space }]
