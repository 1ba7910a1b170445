# Has cert-manager issue the certificate and fill in caBundle. The server then only reads the mounted files.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - certificates.yaml

patches:
  - path: deployment.yaml
  - patch: |
      apiVersion: admissionregistration.k8s.io/v1
      kind: MutatingWebhookConfiguration
      metadata:
        name: trialtap
        annotations:
          cert-manager.io/inject-ca-from: trialtap-system/trialtap
  - target: {group: rbac.authorization.k8s.io, name: trialtap-certificates}
    patch: |
      $patch: delete
      kind: any
      metadata: {name: trialtap-certificates}
