apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: etcdship
  labels: { app.kubernetes.io/name: etcdship }
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: etcdship }
  # No surge: the old pod must let go of the state folder first.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: etcdship }
    spec:
      # Either label, with any value: kubeadm's is empty and RKE2's is "true". RKE2 can give etcd nodes of its own.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{ key: node-role.kubernetes.io/control-plane, operator: Exists }]
              - matchExpressions: [{ key: node-role.kubernetes.io/etcd, operator: Exists }]
      # A node in trouble is tainted, and that is when its log matters.
      tolerations: [{ operator: Exists }]
      # kubeadm's etcd serves its metrics on the node's loopback only.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        # Root owns the logs (0640, or 0600 under older CRI-O) and the state folder that the kubelet makes.
        # Being their owner is enough, so no capability is kept.
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: etcdship
          image: etcdship:0.1.0
          args: [run, /etc/etcdship/pipeline.yaml]
          envFrom:
            - configMapRef: { name: etcdship-settings }
          env:
            # For /metrics, on the node's own addresses. /incidents answers only on loopback.
            - { name: TELEMETRY, value: "0.0.0.0:9598" }
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          ports:
            - { name: telemetry, containerPort: 9598 }
          # Neither depends on etcd or on a sink.
          livenessProbe:
            httpGet: { path: /healthz, port: telemetry }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: telemetry }
            timeoutSeconds: 5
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
        - name: pipeline
          configMap: { name: etcdship-pipeline }
        # All pods' logs, as the name of etcd's folder changes with its manifest.
        - name: pod-logs
          hostPath: { path: /var/log/pods, type: Directory }
        # Under cri-dockerd, the logs above are links into this folder. On other nodes it stays empty.
        - name: docker-logs
          hostPath: { path: /var/lib/docker/containers, type: DirectoryOrCreate }
        - name: state
          hostPath: { path: /var/lib/etcdship, type: DirectoryOrCreate }
