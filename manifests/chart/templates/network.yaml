{{- $name := include "trialtap.name" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{ include "trialtap.label" . }}
spec:
  selector:
    {{ include "trialtap.label" . }}
  ports:
    - {name: https, port: 443, targetPort: https}
    {{- if .Values.serviceMonitor.enabled }}
    - {name: ops, port: 8080, targetPort: ops}
    {{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  {{- with .Values.serviceMonitor.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  selector:
    matchLabels:
      {{ include "trialtap.label" . }}
  endpoints:
    - {port: ops, path: /metrics}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
spec:
  podSelector:
    matchLabels:
      {{ include "trialtap.label" . }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: https
        - port: ops
  egress:
    - ports:
        {{- /* DNS, also as OpenShift serves it, and then the usual ports of API servers and registries. */}}
        {{- range list 53 5353 }}
        - {port: {{ . }}, protocol: UDP}
        - {port: {{ . }}, protocol: TCP}
        {{- end }}
        {{- range concat (list 443 6443 8443 16443 5000) (.Values.networkPolicy.extraEgressPorts | default list) }}
        - port: {{ . }}
        {{- end }}
{{- end }}
