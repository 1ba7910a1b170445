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
      # Spares nearly every pod a second call, which has a patch only if the pod has gained a container.
      - name: may-need-a-patch
        expression: >-
          !has(object.spec.initContainers) || !has(object.spec.containers) || size(object.spec.containers) > 1 ||
          !object.spec.initContainers.exists_one(native, has(native.restartPolicy)) ||
          !object.spec.initContainers.exists(sidecar,
          has(sidecar.name) && sidecar.name == 'metrics-logger-and-collector' &&
          has(sidecar.command) && sidecar.command == ['/usr/local/bin/trialtap', 'collect'])
    failurePolicy: Fail
    # A later webhook may add a container, which the sidecar must then wait for.
    reinvocationPolicy: IfNeeded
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
