# Undoes katib-webhook-patch.yaml, so that Katib's own pod webhook serves all of its namespaces again:
#   kubectl patch mutatingwebhookconfiguration katib.kubeflow.org --patch-file manifests/katib/katib-webhook-undo.yaml
webhooks:
  - name: mutator.pod.katib.kubeflow.org
    namespaceSelector:
      matchExpressions: null
