# A demo: `docker compose up --build --detach`, then ./outage.sh, then http://localhost:3000.
# Nothing here has a password, so ports are published on loopback only.
name: etcdship-demo

x-etcd: &etcd
  image: registry.k8s.io/etcd:3.6.4-0
  command: [etcd]
  volumes: ["logs:/var/log/etcd"]

x-etcd-settings: &etcd-settings
  ETCD_DATA_DIR: /var/lib/etcd
  ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
  ETCD_LISTEN_PEER_URLS: http://0.0.0.0:2380
  ETCD_INITIAL_CLUSTER: etcd-1=http://etcd-1:2380,etcd-2=http://etcd-2:2380,etcd-3=http://etcd-3:2380

services:
  etcd-1:
    <<: *etcd
    environment:
      <<: *etcd-settings
      ETCD_NAME: etcd-1
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd-1:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd-1:2380
      ETCD_LOG_OUTPUTS: stderr,/var/log/etcd/etcd-1.log

  etcd-2:
    <<: *etcd
    environment:
      <<: *etcd-settings
      ETCD_NAME: etcd-2
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd-2:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd-2:2380
      ETCD_LOG_OUTPUTS: stderr,/var/log/etcd/etcd-2.log

  etcd-3:
    <<: *etcd
    environment:
      <<: *etcd-settings
      ETCD_NAME: etcd-3
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd-3:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd-3:2380
      ETCD_LOG_OUTPUTS: stderr,/var/log/etcd/etcd-3.log

  etcdship:
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    command: [run, /etc/etcdship/pipeline.yaml]
    environment:
      TELEMETRY: 0.0.0.0:9598
      LOKI_URL: http://loki:3100
      KAFKA_BOOTSTRAP: kafka:9092
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 30s
    ports: ["127.0.0.1:9598:9598"]
    volumes:
      - ./pipeline.yaml:/etc/etcdship/pipeline.yaml:ro
      - logs:/var/log/etcd:ro
      - state:/var/lib/etcdship

  loki:
    image: grafana/loki:3.6.5
    command: [-config.file=/etc/loki/demo.yaml]
    ports: ["127.0.0.1:3100:3100"]
    volumes:
      - ./loki.yaml:/etc/loki/demo.yaml:ro
      # Without tenants, Loki calls its only one `fake`.
      - ../loki:/etc/loki/rules/fake:ro

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/rules.yaml:/etc/prometheus/rules.yaml:ro

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/etcdship.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasources.yaml:/etc/grafana/provisioning/datasources/demo.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/demo.yaml:ro
      - ../grafana:/etc/grafana/dashboards:ro

volumes:
  logs:
  state:
