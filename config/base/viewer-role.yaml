# What `explain`, `queue` and `status` need in a namespace. It grants nothing until it is bound, or
# to those who have the role view, edit or admin there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tollgate-viewer
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [""]
  resources: [events, pods]
  verbs: [get, list]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [tollgate-estimates]
  verbs: [get, list]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list]
- apiGroups: [kueue.x-k8s.io]
  resources: [localqueues, workloads]
  verbs: [get, list]
