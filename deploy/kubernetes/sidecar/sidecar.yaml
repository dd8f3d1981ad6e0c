apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: etcd
spec:
  template:
    spec:
      containers:
        - name: etcd
          # A file, not a pipe, so that etcd never waits for its reader. At most 300 MB.
          env:
            - { name: ETCD_LOG_OUTPUTS, value: "stderr,/var/log/etcd/etcd.log" }
            - { name: ETCD_ENABLE_LOG_ROTATION, value: "true" }
            - { name: ETCD_LOG_ROTATION_CONFIG_JSON, value: '{"maxsize": 50, "maxbackups": 5}' }
          volumeMounts:
            - { name: etcdship, subPath: log, mountPath: /var/log/etcd }
        # Not an init container: etcd would wait for its image. No probes: a failing one would make the pod unready.
        # It takes the pod's uid, which must be etcd's, as etcd's files are 0600.
        - name: etcdship
          image: etcdship:0.1.0
          args: [run, /etc/etcdship/pipeline.yaml]
          envFrom:
            - configMapRef: { name: etcdship-settings }
          env:
            # For /metrics. /incidents answers only on loopback, as through `kubectl port-forward`.
            - { name: TELEMETRY, value: "0.0.0.0:9598" }
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: POD_NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
          ports:
            - { name: telemetry, containerPort: 9598 }
          # Measured: under 0.2% of a core and 14 MiB when idle, 25 MiB flat out. The CPU limit keeps a backlog
          # from competing with etcd.
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { cpu: 500m, memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: etcdship-pipeline, mountPath: /etc/etcdship, readOnly: true }
            - { name: etcdship, subPath: log, mountPath: /var/log/etcd, readOnly: true }
            - { name: etcdship, subPath: state, mountPath: /var/lib/etcdship }
      volumes:
        # Optional, because a volume that cannot be mounted would keep etcd from starting.
        - name: etcdship-pipeline
          configMap: { name: etcdship-pipeline, optional: true }
