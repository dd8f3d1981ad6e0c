# Alerts on etcdship's metrics. They expect the jobs that scrape.yaml makes: `etcdship-central` for an etcdship that
# reads all members of its clusters, and `etcdship` for one that reads a single member.
groups:
  - name: etcd-incidents
    rules:
      # One member's log is not enough to page for an outage: a member that is cut off logs the same. So this takes the
      # central tier's word, an alarm, or two members that agree.
      - alert: EtcdIncidentCritical
        expr: |
          max by (cluster_name) (etcdship_open_incidents{severity="critical", job="etcdship-central"}) > 0
          or max by (cluster_name) (etcdship_open_incidents{severity="critical", kind=~"no_space|corruption"}) > 0
          or count by (cluster_name) (
            max by (cluster_name, instance) (etcdship_open_incidents{severity="critical"}) > 0
          ) > 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "etcd cluster {{ $labels.cluster_name }} has a critical incident."
          description: See the dashboard, or /incidents on the telemetry port, for the cause and the next steps.

      - alert: EtcdIncidentOnOneMember
        expr: max by (cluster_name, instance) (etcdship_open_incidents{severity="critical", job!="etcdship-central"}) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The member of {{ $labels.cluster_name }} that {{ $labels.instance }} reads is in serious trouble."
          description: It may be cut off, or be the last one running. Check the other members.

      # Slowness stays open for five quiet minutes, so a shorter wait would report every burst.
      - alert: EtcdDegraded
        expr: max by (cluster_name) (etcdship_open_incidents{severity="warning"}) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "etcd cluster {{ $labels.cluster_name }} is slow, or has lost redundancy."
          description: See the dashboard, or /incidents on the telemetry port, for the cause and the next steps.

  - name: etcdship
    rules:
      - alert: EtcdshipDown
        expr: up{job=~"etcdship(-central)?"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          description: Its incidents raise no alert meanwhile.

      # Hosts that lose power take etcdship with them, so nothing reports the outage. This assumes one cluster to a Prometheus.
      - alert: EtcdshipMajorityDown
        expr: count(up{job="etcdship"} == 0) / count(up{job="etcdship"}) > 0.5
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Most of the etcdships beside etcd's members cannot be scraped.
          description: If their hosts are down, etcd has no quorum, and no incident will say so.

      - alert: EtcdshipSinkStuck
        expr: etcdship_sink_up == 0 or etcdship_sink_lag_seconds > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot deliver to {{ $labels.component }}."
          description: Its log has the reason. Records wait in the buffer and in etcd's files.

      - alert: EtcdshipBufferFilling
        expr: etcdship_buffer_bytes / etcdship_buffer_max_bytes > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The buffer of {{ $labels.component }} on {{ $labels.instance }} is nearly full."
          description: Once it is full, etcdship stops reading or drops records.

      - alert: EtcdshipReadingStopped
        expr: etcdship_sink_blocks_reading == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has stopped reading, as the buffer of {{ $labels.component }} is full."
          description: No incident is detected meanwhile, and an etcd that logs to a pipe is blocked.

      - alert: EtcdshipLosingRecords
        expr: |
          increase(etcdship_sink_rejected_records_total[15m]) > 0
          or increase(etcdship_sink_dropped_records_total[15m]) > 0
          or increase(etcdship_source_gaps_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Records did not get past {{ $labels.component }} on {{ $labels.instance }}."
          description: Its log says which. Rejected ones are dead letters, which `etcdship replay` sends again.

      - alert: EtcdshipSourceFailing
        expr: increase(etcdship_source_errors_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot read a file, or refuses requests."
          description: Its log has the reason.

      # Heartbeats count as records, so a quiet etcd does not look like this.
      - alert: EtcdshipReadsNothing
        expr: increase(etcdship_source_records_total{job=~"etcdship(-central)?"}[5m]) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} gets nothing from {{ $labels.component }}, not even a heartbeat."
          description: No file matches, its folder cannot be read, nobody sends, or a sink holds up the reading.

      # The kubelet keeps about 50 MiB of a container's log.
      - alert: EtcdshipFallingBehind
        expr: etcdship_source_lag_bytes > 10 * 1024 * 1024
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is over 10 MiB behind etcd's log."
          description: Its incidents are late. Look for a slow sink, or CPU throttling.

      - alert: EtcdshipReloadRefused
        expr: etcdship_config_is_current == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused its new pipeline, and runs the old one."
          description: Mend the file before a restart, which would fail. The log names the fault.
