# The server fills in caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: trialtap
webhooks:
  - name: pods.trialtap.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: trialtap-system, name: trialtap, path: /mutate-pod}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    objectSelector:
      matchLabels:
        trialtap.dev/inject: "true"
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [trialtap-system, kube-system]}
    # A pod that asked for a collector never runs without one.
    failurePolicy: Fail
    # A second pass never has a patch, and IfNeeded would ask for one on every pod: the API server gives the sidecar
    # a token mount.
    reinvocationPolicy: Never
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
