# Finds etcdship in every kustomization of deploy/kubernetes, and the static pod. Merge it into Prometheus's configuration.
scrape_configs:
  - job_name: etcdship
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_container_port_name]
        regex: etcdship(-central)?;telemetry
        action: keep
      # The rules tell by the job whether an etcdship sees one member or all.
      - source_labels: [__meta_kubernetes_pod_container_name]
        target_label: job
      - source_labels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_name]
        separator: /
        target_label: instance
