apiVersion: v1
kind: Pod
metadata:
  name: ata-tools
  namespace: default
  labels:
    tollgate.dev/queue: any-tier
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
    image: registry.example.com/examples/ata-tools:1.0
    resources:
      requests:
        cpu: 1
