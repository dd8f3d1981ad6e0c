apiVersion: 1
providers:
  - name: etcdship
    type: file
    options: { path: /etc/grafana/dashboards }
