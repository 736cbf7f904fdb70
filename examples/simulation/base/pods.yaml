# A steady stream that needs more than its team's quota.
apiVersion: v1
kind: Pod
metadata:
  name: experiment
  labels: {tollgate.dev/queue: research}
  annotations:
    tollgate.dev/copies: "480"
    tollgate.dev/submit-every: ~1m
    tollgate.dev/run-for: 20m..50m
    tollgate.dev/resubmit: "true"
spec:
  containers:
  - {name: main, image: experiment, resources: {requests: {cpu: 4}}}
---
# Every two hours, a group of twenty that starts together or not at all.
apiVersion: v1
kind: Pod
metadata:
  name: report
  labels:
    tollgate.dev/queue: reports
    kueue.x-k8s.io/pod-group-name: report
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "20"
    tollgate.dev/copies: "80"
    tollgate.dev/submit-at: 1h
    tollgate.dev/submit-every: 2h
    simSpec: |
      - seconds: 600
        resourceUsage: {cpu: 1}
      - seconds: 1800
        resourceUsage: {cpu: 4}
spec:
  priorityClassName: urgent
  containers:
  - {name: main, image: report, resources: {requests: {cpu: 4}}}
