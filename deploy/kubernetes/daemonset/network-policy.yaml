# Telemetry has no authentication, and the metrics name clusters and members.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: etcdship
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: etcdship }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: telemetry }]
      from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
