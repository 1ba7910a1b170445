# Has the Prometheus Operator scrape every pod that has the annotation trialtap.dev/export-port.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: trialtap-training
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      trialtap.dev/injected: "true"
  podTargetLabels: [batch.kubernetes.io/job-name, katib.kubeflow.org/experiment]
  podMetricsEndpoints:
    - port: trialtap
      interval: 15s
