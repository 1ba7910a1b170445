# Makes `images:` change the sidecar's image too, here or in any overlay.
images:
  - kind: Deployment
    path: spec/template/metadata/annotations/trialtap.dev\/sidecar-image
