# Telemetry has no authentication, and the metrics name clusters and members.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: etcdship-central
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: etcdship-central }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: telemetry }]
      from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
    # From anywhere, with a token.
    - ports: [{ port: ingest }]
