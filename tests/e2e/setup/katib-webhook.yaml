# Katib's registration with no server behind it: a pod that is still sent to Katib is refused, which a test can see.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: katib.kubeflow.org
webhooks:
  - name: defaulter.experiment.katib.kubeflow.org
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: kubeflow, name: katib-controller, path: /mutate-experiment}
    rules: []
  - name: mutator.pod.katib.kubeflow.org
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: kubeflow, name: katib-controller, path: /mutate-pod}
    namespaceSelector:
      matchLabels: {katib.kubeflow.org/metrics-collector-injection: enabled}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
