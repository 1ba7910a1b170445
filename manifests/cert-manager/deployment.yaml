apiVersion: apps/v1
kind: Deployment
metadata:
  name: trialtap
  namespace: trialtap-system
spec:
  template:
    spec:
      containers:
        - name: trialtap
          env:
            - {name: TRIALTAP_CERT_SECRET, $patch: delete}
            - {name: TRIALTAP_CERT_DIR, value: /certs}
          volumeMounts:
            - {name: certs, mountPath: /certs, readOnly: true}
      volumes:
        - name: certs
          secret: {secretName: trialtap-cert-manager}
