auth_enabled: false
analytics: { reporting_enabled: false }
server: { http_listen_port: 3100, log_level: warn }
common:
  instance_addr: 127.0.0.1
  path_prefix: /loki
  replication_factor: 1
  ring: { kvstore: { store: inmemory } }
  storage:
    filesystem: { chunks_directory: /loki/chunks, rules_directory: /etc/loki/rules }
ingester:
  lifecycler: { min_ready_duration: 0s }
# Structured metadata needs tsdb and v13.
schema_config:
  configs:
    - from: "2024-01-01"
      store: tsdb
      object_store: filesystem
      schema: v13
      index: { prefix: index_, period: 24h }
