# Three etcd members to try the sidecar on. They have no TLS and no authentication: bring your own etcd for real use.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: etcd
resources:
  - namespace.yaml
  - etcd.yaml
components: [../sidecar]
