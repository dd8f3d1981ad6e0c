includes: [fluent-bit.yaml]
pipeline:
  outputs:
    - { name: stdout, match: etcd, format: json_lines, json_date_format: iso8601 }
