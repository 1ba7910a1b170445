# The tutorial's sweep as one Job. It needs the script in a ConfigMap:
#   kubectl create configmap train --from-file examples/train.py
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels:
        trialtap.dev/inject: "true"
      annotations:
        trialtap.dev/metrics: val_loss,accuracy
    spec:
      restartPolicy: Never
      volumes:
        - {name: code, configMap: {name: train}}
      containers:
        - name: training
          image: python:3.12-slim
          command: [/bin/bash, -c]
          args:
            - |
              rates=(0.003 0.03 0.3 3)
              python3 /code/train.py --lr ${rates[$JOB_COMPLETION_INDEX]}
          volumeMounts:
            - {name: code, mountPath: /code}
