---
apiVersion: tollgate.dev/v1alpha1
kind: Simulation
spec:
  admissionTaintKey: kueue.x-k8s.io/kueue-admission
  freeQuota: after-grace
  onUnknown: admit
  placementTimeout: 15m
---
apiVersion: v1
kind: Namespace
metadata:
  labels:
    kubernetes.io/metadata.name: team
  name: team
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: team-own
value: 9
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: ResourceFlavor
metadata:
  name: team-spot
spec:
  nodeLabels:
    tier: team-spot
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: ClusterQueue
metadata:
  name: team-other
spec:
  cohort: team
  flavorFungibility:
    whenCanBorrow: Borrow
    whenCanPreempt: TryNextFlavor
  namespaceSelector: {}
  preemption:
    borrowWithinCohort:
      policy: Never
    reclaimWithinCohort: Any
    withinClusterQueue: LowerPriority
  queueingStrategy: BestEffortFIFO
  resourceGroups:
  - coveredResources:
    - cpu
    flavors:
    - name: team-spot
      resources:
      - name: cpu
        nominalQuota: "1"
  stopPolicy: None
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: ClusterQueue
metadata:
  name: team-queue
spec:
  cohort: team
  flavorFungibility:
    whenCanBorrow: Borrow
    whenCanPreempt: TryNextFlavor
  namespaceSelector: {}
  preemption:
    borrowWithinCohort:
      policy: Never
    reclaimWithinCohort: Any
    withinClusterQueue: LowerPriority
  queueingStrategy: BestEffortFIFO
  resourceGroups:
  - coveredResources:
    - cpu
    flavors:
    - name: team-spot
      resources:
      - name: cpu
        nominalQuota: "1"
  stopPolicy: None
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: LocalQueue
metadata:
  name: other
  namespace: team
spec:
  clusterQueue: team-other
  stopPolicy: None
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: LocalQueue
metadata:
  name: queue
  namespace: team
spec:
  clusterQueue: team-queue
  stopPolicy: None
---
apiVersion: v1
kind: Node
metadata:
  labels:
    kubernetes.io/arch: amd64
    kubernetes.io/os: linux
    lab: team
    tier: team-spot
  name: team-spot
spec:
  taints:
  - effect: NoSchedule
    key: kueue.x-k8s.io/kueue-admission
  - effect: NoSchedule
    key: tier
    value: team-spot
status:
  allocatable:
    cpu: "64"
    example.com/gpu: "8"
    memory: 64Gi
    pods: "110"
---
apiVersion: nfd.k8s-sigs.io/v1alpha1
kind: NodeFeature
metadata:
  labels:
    nfd.node.kubernetes.io/node-name: team-spot
  name: team-spot-0600
  namespace: node-feature-discovery
spec:
  features:
    flags:
      kernel.loadedmodule:
        elements:
          "0600": {}
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    tollgate.dev/flavors: team-spot
  labels:
    tollgate.dev/queue: queue
  name: own
  namespace: team
spec:
  containers:
  - image: 127.0.0.1:20641/portable:1
    name: main
    resources:
      requests:
        cpu: "1"
  nodeName: team-spot
  nodeSelector:
    lab: team
  priority: 9
  priorityClassName: team-own
  schedulerName: default-scheduler
  terminationGracePeriodSeconds: 600
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
  - effect: NoSchedule
    key: tier
    operator: Equal
    value: team-spot
  - effect: NoSchedule
    key: kueue.x-k8s.io/kueue-admission
    operator: Exists
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    tollgate.dev/flavors: team-spot
  labels:
    tollgate.dev/queue: queue
  name: borrower
  namespace: team
spec:
  containers:
  - image: 127.0.0.1:20641/portable:1
    name: main
    resources:
      requests:
        cpu: "1"
  nodeName: team-spot
  nodeSelector:
    lab: team
  priority: 0
  schedulerName: default-scheduler
  terminationGracePeriodSeconds: 600
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
  - effect: NoSchedule
    key: tier
    operator: Equal
    value: team-spot
  - effect: NoSchedule
    key: kueue.x-k8s.io/kueue-admission
    operator: Exists
---
apiVersion: v1
kind: Pod
metadata:
  labels:
    tollgate.dev/queue: queue
  name: waiting
  namespace: team
spec:
  containers:
  - image: 127.0.0.1:20641/portable:1
    name: main
    resources:
      requests:
        cpu: "1"
  nodeSelector:
    lab: team
  priority: 0
  schedulerName: default-scheduler
  terminationGracePeriodSeconds: 600
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
