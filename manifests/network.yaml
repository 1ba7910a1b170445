apiVersion: v1
kind: Service
metadata:
  name: trialtap
  namespace: trialtap-system
  labels:
    app.kubernetes.io/name: trialtap
spec:
  selector:
    app.kubernetes.io/name: trialtap
  ports:
    - {name: https, port: 443, targetPort: https}
---
# The addresses of API servers and registries differ from cluster to cluster: narrow this to yours.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: trialtap
  namespace: trialtap-system
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: trialtap
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: https
        - port: ops
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        # OpenShift's DNS pods.
        - {port: 5353, protocol: UDP}
        - {port: 5353, protocol: TCP}
        # The usual ports of API servers and registries.
        - port: 443
        - port: 6443
        - port: 8443
        - port: 16443
        - port: 5000
