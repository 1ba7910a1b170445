apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - namespace.yaml
  - rbac.yaml
  - deployment.yaml
  - network.yaml
  - registration.yaml

# The image of the server and of the sidecars that it injects. Set newName to where you pushed it, and newTag for
# another tag. With an overlay, set them there and leave this as it is: an overlay sees only the name given here.
images:
  - name: localhost/trialtap
    newName: localhost/trialtap

# components:
#   - katib
#   - cert-manager

configurations:
  - image-fields.yaml
