# Vector posts etcd's log to etcdship, and gets records back for its own sinks. A file's position is
# saved only once those sinks have its records.
#
#   vector --config integrations/vector-round-trip/vector.yaml
#
# There are no variables here, as Vector 0.57 and later do not expand them by default.

data_dir: /var/lib/vector

sources:
  # Not `kubernetes_logs`, which takes no part in acknowledgements.
  etcd:
    type: file
    include: ["/var/log/pods/kube-system_etcd-*/etcd/*.log"]
    read_from: beginning
    oldest_first: true
    # A longer line is discarded. The default is 100 KiB.
    max_line_bytes: 8388608
  enriched:
    type: http_server
    address: 127.0.0.1:8687
    framing: { method: newline_delimited }
    decoding: { codec: json }

sinks:
  etcdship:
    type: http
    inputs: [etcd]
    # Add ?cluster_name=NAME, with a name that no other cluster has.
    uri: http://127.0.0.1:8686/
    encoding: { codec: json }
    framing: { method: newline_delimited }
    compression: gzip
    batch: { max_bytes: 1048576, timeout_secs: 1 }
    # More would send batches out of order.
    request: { concurrency: 1 }
    acknowledgements: { enabled: true }
  # Put your own sinks here, each with acknowledgements.
  out:
    type: file
    inputs: [enriched]
    path: out/etcd.ndjson
    encoding: { codec: json }
    acknowledgements: { enabled: true }
