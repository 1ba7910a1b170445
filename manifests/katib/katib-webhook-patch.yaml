# Makes Katib's own pod webhook pass over the namespaces that have moved to trialtap. Apply it once:
#   kubectl patch mutatingwebhookconfiguration katib.kubeflow.org --patch-file manifests/katib/katib-webhook-patch.yaml
webhooks:
  - name: mutator.pod.katib.kubeflow.org
    namespaceSelector:
      matchExpressions:
        - {key: trialtap.dev/katib, operator: NotIn, values: [enabled]}
