apiVersion: v1
kind: Service
metadata:
  name: etcdship-central
spec:
  selector: { app.kubernetes.io/name: etcdship-central }
  ports:
    - { name: ingest, port: 8686, targetPort: ingest }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: etcdship-central
  labels: { app.kubernetes.io/name: etcdship-central }
spec:
  serviceName: etcdship-central
  # All members of a cluster must reach the same instance. Senders buffer while it restarts.
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/name: etcdship-central }
  template:
    metadata:
      labels: { app.kubernetes.io/name: etcdship-central }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: etcdship-central
          image: etcdship:0.1.0
          args: [run, /etc/etcdship/pipeline.yaml]
          envFrom:
            - configMapRef: { name: etcdship-settings }
          env:
            - { name: LISTEN, value: "0.0.0.0:8686" }
            - { name: TELEMETRY, value: "0.0.0.0:9598" }
          ports:
            - { name: ingest, containerPort: 8686 }
            - { name: telemetry, containerPort: 9598 }
          livenessProbe:
            httpGet: { path: /healthz, port: telemetry }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: telemetry }
            timeoutSeconds: 5
          # For 1,000 clusters. docs/benchmarks.md has the sizing for others.
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { cpu: "2", memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: pipeline, mountPath: /etc/etcdship, readOnly: true }
            - { name: tokens, mountPath: /run/secrets/etcdship, readOnly: true }
            - { name: tls, mountPath: /run/secrets/etcdship-tls, readOnly: true }
            - { name: state, mountPath: /var/lib/etcdship }
      volumes:
        - name: pipeline
          configMap: { name: etcdship-pipeline }
        - name: tokens
          secret: { secretName: etcdship-tokens }
        - name: tls
          secret: { secretName: etcdship-tls }
  volumeClaimTemplates:
    # The buffer, the dead letters and the checkpoint.
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 2Gi } }
