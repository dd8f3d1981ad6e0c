apiVersion: v1
kind: Namespace
metadata:
  name: etcdship
  labels:
    # No stricter level allows a hostPath volume, or the host's network.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: privileged
