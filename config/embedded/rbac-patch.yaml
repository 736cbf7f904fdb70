- op: add
  path: /rules/-
  value:
    apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues/status, localqueues/status]
    verbs: [patch]
# To tell our CRDs from Kueue's.
- op: add
  path: /rules/-
  value:
    apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [workloads.kueue.x-k8s.io]
    verbs: [get]
