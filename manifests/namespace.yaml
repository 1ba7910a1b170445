apiVersion: v1
kind: Namespace
metadata:
  name: trialtap-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
