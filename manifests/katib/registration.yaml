apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: trialtap
webhooks:
  - name: trial-pods.trialtap.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: trialtap-system, name: trialtap, path: /mutate-pod}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchLabels:
        trialtap.dev/katib: enabled
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [trialtap-system, kube-system]}
    matchConditions:
      # Bare pods, Deployments and notebooks never depend on the server.
      - name: may-belong-to-a-trial
        expression: >-
          has(object.metadata.ownerReferences) &&
          object.metadata.ownerReferences.exists(owner, owner.apiVersion != 'apps/v1')
    failurePolicy: Fail
    # A second pass never has a patch, and IfNeeded would ask for one on every pod: the API server gives the sidecar
    # a token mount.
    reinvocationPolicy: Never
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
  - name: trial-jobs.trialtap.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: trialtap-system, name: trialtap, path: /mutate-job}
    rules:
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchLabels:
        trialtap.dev/katib: enabled
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [trialtap-system, kube-system]}
    matchConditions:
      - name: belongs-to-a-trial
        expression: >-
          has(object.metadata.ownerReferences) &&
          object.metadata.ownerReferences.exists(owner,
          owner.kind == 'Trial' && owner.apiVersion.startsWith('kubeflow.org/'))
    # Without an answer a Job only keeps its retries.
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 5
