# The DaemonSet, sending to the central tier instead of Loki.
# It needs the Secret `etcdship-token`, with the keys `token` and `ca.crt`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: etcdship
resources: [../daemonset]
patches:
  - path: token.yaml
configMapGenerator:
  - name: etcdship-settings
    behavior: replace
    literals:
      # Give a name that no other cluster has.
      - CLUSTER_NAME=
      # etcd's --listen-metrics-urls, as kubeadm sets it.
      - METRICS_URL=http://127.0.0.1:2381
      - CENTRAL_URL=https://etcdship-central.etcdship-central:8686
  - name: etcdship-pipeline
    behavior: replace
    files: [pipeline.yaml]
    options: { disableNameSuffixHash: true }
