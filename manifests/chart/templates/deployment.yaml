{{- include "trialtap.check" . }}
{{- $name := include "trialtap.name" . }}
{{- $env := merge (deepCopy (.Values.env | default dict)) (dict "TRIALTAP_DRAIN_DELAY" "5s") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{ include "trialtap.label" . }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{ include "trialtap.label" . }}
  template:
    metadata:
      labels:
        {{ include "trialtap.label" . }}
      annotations:
        trialtap.dev/sidecar-image: {{ include "trialtap.image" . | quote }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{ include "trialtap.label" $ }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: trialtap
          image: {{ include "trialtap.image" . | quote }}
          command: [/usr/local/bin/trialtap, serve]
          env:
            - {name: TRIALTAP_LISTEN, value: ":8443"}
            - {name: TRIALTAP_OPS_LISTEN, value: ":8080"}
            - name: TRIALTAP_IMAGE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['trialtap.dev/sidecar-image']
            {{- if .Values.certManager.enabled }}
            - {name: TRIALTAP_CERT_DIR, value: /certs}
            {{- else }}
            - {name: TRIALTAP_CERT_SECRET, value: {{ $name }}-tls}
            {{- end }}
            {{- if ne $name "trialtap" }}
            - {name: TRIALTAP_SERVICE, value: {{ $name }}}
            - {name: TRIALTAP_REGISTRATION, value: {{ $name }}}
            {{- end }}
            {{- if .Values.katib.enabled }}
            - {name: TRIALTAP_KATIB, value: "true"}
            {{- end }}
            {{- with .Values.katib.dbManager }}
            - {name: TRIALTAP_DB_MANAGER, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.mlflow.url }}
            - {name: TRIALTAP_MLFLOW, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.mlflow.secret }}
            - {name: TRIALTAP_MLFLOW_SECRET, value: {{ quote . }}}
            {{- end }}
            {{- range $variable, $value := $env }}
            - {name: {{ quote $variable }}, value: {{ quote $value }}}
            {{- end }}
          ports:
            - {name: https, containerPort: 8443}
            - {name: ops, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: ops}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: ops}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ .Values.resources | default dict | toJson }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          {{- if or .Values.certManager.enabled .Values.volumeMounts }}
          volumeMounts:
            {{- if .Values.certManager.enabled }}
            - {name: certs, mountPath: /certs, readOnly: true}
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
          {{- end }}
      {{- if or .Values.certManager.enabled .Values.volumes }}
      volumes:
        {{- if .Values.certManager.enabled }}
        - name: certs
          secret: {secretName: {{ $name }}-cert-manager}
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{ include "trialtap.label" . }}
