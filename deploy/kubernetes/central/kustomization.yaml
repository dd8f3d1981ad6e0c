# The central tier, for a whole fleet. It needs the Secrets `etcdship-tokens` and `etcdship-tls`. See docs/fleet.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: etcdship-central
resources:
  - namespace.yaml
  - central.yaml
  - network-policy.yaml
configMapGenerator:
  - name: etcdship-settings
    literals:
      - LOKI_URL=http://loki.monitoring:3100
  - name: etcdship-pipeline
    files: [pipeline.yaml]
    options: { disableNameSuffixHash: true }
