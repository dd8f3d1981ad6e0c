# Parses and enriches each line of $IN. The benchmark includes it beside one output.
service: { flush: 0.2, grace: 1, log_level: warn }
parsers:
  - { name: zap, format: json, time_key: ts, time_format: "%Y-%m-%dT%H:%M:%S.%L%z" }
pipeline:
  inputs:
    - name: tail
      tag: etcd
      path: ${IN}
      parser: zap
      read_from_head: true
      exit_on_eof: true
      buffer_chunk_size: 256k
      buffer_max_size: 1m
      mem_buf_limit: 50m
  filters:
    - { name: lua, match: etcd, script: enrich.lua, call: enrich }
