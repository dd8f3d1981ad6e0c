# For `promtool test rules`. Each test lists all that fires, so a rule that fires wrongly fails it too.
rule_files: [../../deploy/prometheus/rules.yaml]
evaluation_interval: 1m
tests:
  - name: the central tier pages for an outage, but not for a short one
    interval: 1m
    input_series:
      - series: etcdship_open_incidents{job="etcdship-central", instance="c", cluster_name="long", kind="quorum_loss", severity="critical"}
        values: 1x5
      - series: etcdship_open_incidents{job="etcdship-central", instance="c", cluster_name="short", kind="quorum_loss", severity="critical"}
        values: 0 1 0x3
    promql_expr_test:
      - expr: &firing sum without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 0m
        exp_samples: []
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - { value: 1, labels: '{alertname="EtcdIncidentCritical", cluster_name="long", severity="critical"}' }

  - name: one member warns, and two page
    interval: 1m
    input_series:
      - series: etcdship_open_incidents{job="etcdship", instance="a", cluster_name="x", kind="quorum_loss", severity="critical"}
        values: 1x6
      - series: etcdship_open_incidents{job="etcdship", instance="b", cluster_name="x", kind="quorum_loss", severity="critical"}
        values: 0 0 0 1x3
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - { value: 1, labels: '{alertname="EtcdIncidentOnOneMember", cluster_name="x", instance="a", severity="warning"}' }
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - { value: 1, labels: '{alertname="EtcdIncidentCritical", cluster_name="x", severity="critical"}' }
          - { value: 1, labels: '{alertname="EtcdIncidentOnOneMember", cluster_name="x", instance="a", severity="warning"}' }
          - { value: 1, labels: '{alertname="EtcdIncidentOnOneMember", cluster_name="x", instance="b", severity="warning"}' }

  - name: one member's alarm pages
    interval: 1m
    input_series:
      - series: etcdship_open_incidents{job="etcdship", instance="a", cluster_name="x", kind="no_space", severity="critical"}
        values: 1x2
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - { value: 1, labels: '{alertname="EtcdIncidentCritical", cluster_name="x", severity="critical"}' }
          - { value: 1, labels: '{alertname="EtcdIncidentOnOneMember", cluster_name="x", instance="a", severity="warning"}' }

  - name: a warning must last, even if its kind changes
    interval: 1m
    input_series:
      - series: etcdship_open_incidents{job="etcdship-central", instance="c", cluster_name="x", kind="latency", severity="warning"}
        values: 1x5 0x6
      - series: etcdship_open_incidents{job="etcdship-central", instance="c", cluster_name="x", kind="leader_change", severity="warning"}
        values: 0x5 1x6
      - series: etcdship_open_incidents{job="etcdship-central", instance="c", cluster_name="burst", kind="latency", severity="warning"}
        values: 1x5 0x6
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { value: 1, labels: '{alertname="EtcdDegraded", cluster_name="x", severity="warning"}' }

  - name: only etcdship's own targets count as down
    interval: 1m
    input_series:
      - series: up{job="etcdship", instance="a"}
        values: 0x6
      - series: up{job="etcdship", instance="b"}
        values: 1x6
      - series: up{job="node", instance="c"}
        values: 0x6
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { value: 1, labels: '{alertname="EtcdshipDown", instance="a", job="etcdship", severity="warning"}' }

  - name: the loss of most members' shippers pages
    interval: 1m
    input_series:
      - series: up{job="etcdship", instance="a"}
        values: 0x4
      - series: up{job="etcdship", instance="b"}
        values: 1 0x3
      - series: up{job="etcdship", instance="c"}
        values: 1x4
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - { value: 1, labels: '{alertname="EtcdshipMajorityDown", severity="critical"}' }

  - name: a sink that fails or hangs is stuck, and one that came back is not
    interval: 1m
    input_series:
      - series: etcdship_sink_up{instance="a", component="fails"}
        values: 0x6
      - series: etcdship_sink_lag_seconds{instance="a", component="hangs"}
        values: 90+60x6
      - series: etcdship_sink_up{instance="a", component="back"}
        values: 0 0 1x4
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { value: 1, labels: '{alertname="EtcdshipSinkStuck", instance="a", component="fails", severity="warning"}' }
          - { value: 1, labels: '{alertname="EtcdshipSinkStuck", instance="a", component="hangs", severity="warning"}' }

  - name: a buffer warns before it is full
    interval: 1m
    input_series:
      - series: etcdship_buffer_bytes{instance="a", component="loki"}
        values: 80 90x6
      - series: etcdship_buffer_max_bytes{instance="a", component="loki"}
        values: 100x7
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { value: 1, labels: '{alertname="EtcdshipBufferFilling", instance="a", component="loki", severity="warning"}' }

  - name: a buffer that has stopped the reading is critical after a minute
    interval: 1m
    input_series:
      - series: etcdship_sink_blocks_reading{instance="a", component="loki"}
        values: 0 1 1 0
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - { value: 1, labels: '{alertname="EtcdshipReadingStopped", instance="a", component="loki", severity="critical"}' }

  - name: each kind of loss or error is told at once, and resolves
    interval: 1m
    input_series:
      - series: etcdship_sink_rejected_records_total{instance="a", component="loki"}
        values: 0 0 1x20
      - series: etcdship_sink_dropped_records_total{instance="a", component="kafka"}
        values: 0 0 1x20
      - series: etcdship_source_gaps_total{instance="a", component="etcd"}
        values: 0 0 1x20
      - series: etcdship_source_errors_total{instance="a", component="etcd"}
        values: 0 0 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - { value: 1, labels: '{alertname="EtcdshipLosingRecords", instance="a", component="loki", severity="warning"}' }
          - { value: 1, labels: '{alertname="EtcdshipLosingRecords", instance="a", component="kafka", severity="warning"}' }
          - { value: 1, labels: '{alertname="EtcdshipLosingRecords", instance="a", component="etcd", severity="warning"}' }
          - { value: 1, labels: '{alertname="EtcdshipSourceFailing", instance="a", component="etcd", severity="warning"}' }
      - expr: *firing
        eval_time: 20m
        exp_samples: []

  - name: a source without heartbeats warns, and a quiet one does not
    interval: 1m
    input_series:
      - series: etcdship_source_records_total{job="etcdship", instance="a", component="etcd"}
        values: 0x8
      - series: etcdship_source_records_total{job="etcdship", instance="b", component="etcd"}
        values: 400+1x8
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - { value: 1, labels: '{alertname="EtcdshipReadsNothing", job="etcdship", instance="a", component="etcd", severity="warning"}' }

  - name: a lasting backlog warns
    interval: 1m
    input_series:
      - series: etcdship_source_lag_bytes{instance="a", component="etcd"}
        values: 20000000x11
      - series: etcdship_source_lag_bytes{instance="b", component="etcd"}
        values: 4096x11
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { value: 1, labels: '{alertname="EtcdshipFallingBehind", instance="a", component="etcd", severity="warning"}' }

  - name: a refused reload warns until it is mended
    interval: 1m
    input_series:
      - series: etcdship_config_is_current{instance="a"}
        values: 0x6 1
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { value: 1, labels: '{alertname="EtcdshipReloadRefused", instance="a", severity="warning"}' }
      - expr: *firing
        eval_time: 7m
        exp_samples: []
