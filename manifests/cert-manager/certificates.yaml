# A long-lived CA signs the serving certificate, so that a renewal leaves caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: self-signed
  namespace: trialtap-system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: trialtap-ca
  namespace: trialtap-system
spec:
  isCA: true
  commonName: trialtap-ca
  secretName: trialtap-ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: trialtap-ca
  namespace: trialtap-system
spec:
  ca: {secretName: trialtap-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: trialtap
  namespace: trialtap-system
spec:
  dnsNames: [trialtap.trialtap-system.svc]
  secretName: trialtap-cert-manager
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {name: trialtap-ca}
