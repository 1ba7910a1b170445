apiVersion: v2
name: trialtap
description: Gets the metrics out of a Kubernetes training pod without changing what the pod runs
type: application
version: 0.1.0
appVersion: 0.1.0
# The sidecar is a native one. The `-0` admits versions such as 1.29.3-gke.1.
kubeVersion: ">= 1.29.0-0"
keywords: [machine-learning, metrics, katib, mlflow]
annotations:
  artifacthub.io/license: Apache-2.0
