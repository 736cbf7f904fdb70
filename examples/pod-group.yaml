# Two pods that are admitted together. They take all the CPU quota of queue.yaml.
apiVersion: v1
kind: Pod
metadata:
  name: sample-driver
  namespace: default
  labels:
    tollgate.dev/queue: user-queue
    kueue.x-k8s.io/pod-group-name: sample-group
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "2"
spec:
  restartPolicy: Never
  nodeSelector:
    tier: spot
  containers:
  - name: main
    image: registry.k8s.io/pause:3.10
    resources:
      requests:
        cpu: 250m
---
apiVersion: v1
kind: Pod
metadata:
  name: sample-worker
  namespace: default
  labels:
    tollgate.dev/queue: user-queue
    kueue.x-k8s.io/pod-group-name: sample-group
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "2"
spec:
  restartPolicy: Never
  nodeSelector:
    tier: spot
  containers:
  - name: main
    image: registry.k8s.io/pause:3.10
    resources:
      requests:
        cpu: 750m
