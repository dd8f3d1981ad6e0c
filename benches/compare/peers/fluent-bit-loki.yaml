includes: [fluent-bit.yaml]
pipeline:
  outputs:
    - { name: loki, match: etcd, host: 127.0.0.1, port: "${LOKI_PORT}", labels: job=etcd, line_format: json }
