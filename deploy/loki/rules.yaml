# For Loki's ruler. Heartbeats take the same way as etcd's lines, so these tell a quiet etcd from a broken way.
groups:
  - name: etcdship-heartbeats
    rules:
      # A member that was removed on purpose fires too, for a day: silence it.
      - alert: EtcdshipHeartbeatMissing
        expr: |
          sum by (cluster_name, instance) (count_over_time({job="etcd", record_type="heartbeat"}[1d]))
          unless
          sum by (cluster_name, instance) (count_over_time({job="etcd", record_type="heartbeat"}[5m]))
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The log of {{ $labels.instance }} in {{ $labels.cluster_name }} no longer reaches Loki."
          description: etcdship, the log's file or the way to Loki is broken.

      # The rule above knows only members that it has heard from in the last day.
      - alert: EtcdshipNoHeartbeats
        expr: |
          absent_over_time({job="etcd", record_type="heartbeat"}[5m])
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: No etcd log reaches Loki.
          description: Check the central tier, if there is one, and etcdship's own log.
