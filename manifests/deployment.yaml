apiVersion: apps/v1
kind: Deployment
metadata:
  name: trialtap
  namespace: trialtap-system
  labels:
    app.kubernetes.io/name: trialtap
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: trialtap
  template:
    metadata:
      labels:
        app.kubernetes.io/name: trialtap
      annotations:
        trialtap.dev/sidecar-image: localhost/trialtap:0.1.0
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: trialtap
      # The Service's variables would begin with TRIALTAP_, as the flags' do.
      enableServiceLinks: false
      # The drain delay, and then the longest that an API server waits for an answer.
      terminationGracePeriodSeconds: 40
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: trialtap
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: trialtap
      # No uid is named: the image has one, and OpenShift's restricted-v2 refuses any but the one that it assigns.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: trialtap
          image: localhost/trialtap:0.1.0
          command: [/usr/local/bin/trialtap, serve]
          # Variables rather than flags, because patches merge them by name.
          env:
            - {name: TRIALTAP_LISTEN, value: ":8443"}
            - {name: TRIALTAP_OPS_LISTEN, value: ":8080"}
            - {name: TRIALTAP_CERT_SECRET, value: trialtap-tls}
            - {name: TRIALTAP_DRAIN_DELAY, value: 5s}
            - name: TRIALTAP_IMAGE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['trialtap.dev/sidecar-image']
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
          resources:
            requests: {cpu: 50m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trialtap
  namespace: trialtap-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: trialtap
