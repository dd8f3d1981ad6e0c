apiVersion: 1
datasources:
  - { name: Loki, uid: loki, type: loki, access: proxy, url: "http://loki:3100" }
  - { name: Prometheus, uid: prometheus, type: prometheus, access: proxy, url: "http://prometheus:9090" }
