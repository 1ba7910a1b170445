apiVersion: apps/v1
kind: Deployment
metadata:
  name: trialtap
  namespace: trialtap-system
spec:
  template:
    spec:
      containers:
        - name: trialtap
          env:
            - {name: TRIALTAP_KATIB, value: "true"}
