# Injects the pods of Katib's Trials, in namespaces labelled `trialtap.dev/katib: enabled`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - rbac.yaml

patches:
  - path: deployment.yaml
  - path: registration.yaml
