# The central tier, which also pages through Alertmanager. It needs the same Secrets. See docs/alerts.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: etcdship-central
resources: [../central]
configMapGenerator:
  - name: etcdship-settings
    behavior: merge
    literals:
      - ALERTMANAGER_URL=http://alertmanager.monitoring:9093
  - name: etcdship-pipeline
    behavior: replace
    files: [pipeline.yaml]
    options: { disableNameSuffixHash: true }
