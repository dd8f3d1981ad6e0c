# Adds etcdship to a StatefulSet named `etcd` whose container is named `etcd` (3.5 or later).
# ../etcd-with-sidecar shows its use. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: sidecar.yaml
    target: { kind: StatefulSet, name: etcd }
  # A merge would replace etcd's own claims.
  - target: { kind: StatefulSet, name: etcd }
    patch: |
      - op: add
        path: /spec/volumeClaimTemplates/-
        value:
          metadata: { name: etcdship }
          spec:
            accessModes: [ReadWriteOnce]
            resources: { requests: { storage: 1Gi } }
# A new name for either would restart every etcd member.
generatorOptions: { disableNameSuffixHash: true }
configMapGenerator:
  - name: etcdship-settings
    literals:
      # Give a name that no other cluster has.
      - CLUSTER_NAME=
      # etcd's --listen-metrics-urls, or its client URL if that has no TLS.
      - METRICS_URL=http://127.0.0.1:2379
      - LOKI_URL=http://loki.monitoring:3100
  - name: etcdship-pipeline
    files: [pipeline.yaml]
