# A static pod for /etc/kubernetes/manifests. It refers to no API object, so the kubelet starts it while the API server
# is down, and it is a pod of its own, so changing it never restarts etcd. Copy ../kubernetes/daemonset/pipeline.yaml
# to /etc/etcdship first. See docs/deploy.md.
apiVersion: v1
kind: Pod
metadata:
  name: etcdship
  namespace: kube-system
  labels: { app.kubernetes.io/name: etcdship }
spec:
  # The pod network and the cluster's DNS may need the API server to start.
  hostNetwork: true
  dnsPolicy: Default
  priorityClassName: system-node-critical
  priority: 2000001000
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    # Root owns the logs and the state folder. Being their owner is enough, so no capability is kept.
    runAsUser: 0
    runAsGroup: 0
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: etcdship
      image: etcdship:0.1.0
      args: [run, /etc/etcdship/pipeline.yaml]
      env:
        # A name that no other cluster has.
        - { name: CLUSTER_NAME, value: "" }
        # As the node resolves it: not a Service's name.
        - { name: LOKI_URL, value: "http://loki.example.com:3100" }
        # etcd's --listen-metrics-urls, as kubeadm sets it.
        - { name: METRICS_URL, value: "http://127.0.0.1:2381" }
        # For /metrics, on the node's own addresses, so restrict it with a firewall. /incidents answers only on loopback.
        - { name: TELEMETRY, value: "0.0.0.0:9598" }
        - name: NODE_NAME
          valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
      # Prometheus finds the pod by this name.
      ports:
        - { name: telemetry, containerPort: 9598 }
      livenessProbe:
        httpGet: { host: 127.0.0.1, path: /healthz, port: 9598 }
        timeoutSeconds: 5
        failureThreshold: 6
      # The CPU limit keeps a backlog from competing with etcd.
      resources:
        requests: { cpu: 10m, memory: 32Mi }
        limits: { cpu: 500m, memory: 128Mi }
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: pipeline, mountPath: /etc/etcdship, readOnly: true }
        - { name: pod-logs, mountPath: /var/log/pods, readOnly: true }
        - { name: docker-logs, mountPath: /var/lib/docker/containers, readOnly: true }
        - { name: state, mountPath: /var/lib/etcdship }
  volumes:
    # The folder, as a mounted file would not follow an editor's rename.
    - name: pipeline
      hostPath: { path: /etc/etcdship, type: Directory }
    - name: pod-logs
      hostPath: { path: /var/log/pods, type: Directory }
    # Under cri-dockerd, the logs above are links into this folder. On other nodes it stays empty.
    - name: docker-logs
      hostPath: { path: /var/lib/docker/containers, type: DirectoryOrCreate }
    - name: state
      hostPath: { path: /var/lib/etcdship, type: DirectoryOrCreate }
