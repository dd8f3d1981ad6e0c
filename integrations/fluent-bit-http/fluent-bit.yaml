# Fluent Bit posts etcd's log to etcdship, which ships it onward.
#
#   fluent-bit -c integrations/fluent-bit-http/fluent-bit.yaml
#
# `${NAME:-default}` needs Fluent Bit 4.2.5, or 5.0.6 and later. For an older one, write the values in.

service:
  flush: 1
  # Chunks wait on disk while etcdship cannot take them.
  storage.path: ${FLUENT_BIT_STORAGE:-/var/lib/fluent-bit}
  # Seconds between retries, at most. The default is over half an hour.
  scheduler.cap: 30

pipeline:
  inputs:
    - name: tail
      tag: etcd
      path: ${ETCD_LOGS:-/var/log/pods/kube-system_etcd-*/etcd/*.log}
      # The path tells etcdship the stream and the pod.
      path_key: file
      # Joins the parts of a long line, which might otherwise end up in two chunks. Other lines pass as they are.
      multiline.parser: cri, docker
      read_from_head: true
      # At a line longer than this, 32 KiB by default, tail gives up the whole file.
      buffer_max_size: 8M
      storage.type: filesystem
      # Without this, a restart reads the files again. It needs a build with SQLite, as the official ones are.
      # db: /var/lib/fluent-bit/etcd.db

  outputs:
    - name: http
      match: etcd
      host: 127.0.0.1
      port: ${ETCDSHIP_PORT:-8686}
      uri: /?cluster_name=${CLUSTER_NAME:-}
      format: json_lines
      compress: gzip
      # By default a chunk is dropped after one retry.
      retry_limit: no_limits
      # The default of two would send chunks out of order.
      workers: 1
