apiVersion: v1
kind: Pod
metadata:
  name: sample-pod
  namespace: default
  labels:
    tollgate.dev/queue: user-queue
spec:
  restartPolicy: Never
  # Only tainted nodes wait for admission, so keep off the untainted one.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - {key: pool, operator: NotIn, values: [controllers]}
  containers:
  - name: main
    image: registry.k8s.io/pause:3.10
    resources:
      requests:
        cpu: 1
        memory: 64Mi
