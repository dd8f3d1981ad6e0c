# One etcdship on each control-plane node, reading the files of kubeadm's etcd pod. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: etcdship
resources:
  - namespace.yaml
  - daemonset.yaml
configMapGenerator:
  # A change restarts the pods, as variables are read only once.
  - name: etcdship-settings
    literals:
      # Give a name that no other cluster has.
      - CLUSTER_NAME=
      # etcd's --listen-metrics-urls, as kubeadm sets it.
      - METRICS_URL=http://127.0.0.1:2381
      - LOKI_URL=http://loki.monitoring:3100
  # A change is reloaded in place.
  - name: etcdship-pipeline
    files: [pipeline.yaml]
    options: { disableNameSuffixHash: true }
