# It says nothing about drivers. Tollgate reads what it needs from the image's config.
apiVersion: v1
kind: Pod
metadata:
  name: train
  namespace: default
  labels:
    tollgate.dev/queue: gpus
spec:
  restartPolicy: Never
  containers:
  - name: main
    image: registry.example.com/examples/train:1.0
    resources:
      requests:
        cpu: 1
      limits:
        nvidia.com/gpu: 1
