apiVersion: v1
kind: ConfigMap
metadata:
  name: tollgate-scheduler
  namespace: tollgate-system
  labels:
    # Tells the controller that this scheduler checks node by node.
    tollgate.dev/scheduler-name: custom-scheduler
data:
  scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection:
      leaderElect: true
      resourceNamespace: tollgate-system
      resourceName: tollgate-scheduler
    # An extender sees only the nodes that were sampled, which may hold no compatible one.
    percentageOfNodesToScore: 100
    # A retry waits out the back-off.
    podMaxBackoffSeconds: 1
    profiles:
    - schedulerName: custom-scheduler
    extenders:
    - urlPrefix: http://127.0.0.1:8888
      filterVerb: filter
      prioritizeVerb: prioritize
      preemptVerb: preempt
      weight: 5
      nodeCacheCapable: true
      httpTimeout: 5s
