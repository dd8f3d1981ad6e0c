apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: etcdship
spec:
  template:
    spec:
      containers:
        - name: etcdship
          volumeMounts:
            - { name: token, mountPath: /run/secrets/etcdship, readOnly: true }
      volumes:
        - name: token
          secret: { secretName: etcdship-token }
