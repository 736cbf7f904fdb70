apiVersion: v1
kind: ServiceAccount
metadata:
  name: tollgate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tollgate
rules:
# Patch appends tolerations; delete preempts; create resubmits a pod that asks for it.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, patch, delete, create]
# For --evict-with=eviction-api.
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
- apiGroups: [""]
  resources: [namespaces, nodes]
  verbs: [list, watch]
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads/status]
  verbs: [patch]
- apiGroups: [kueue.x-k8s.io]
  resources: [admissionchecks, clusterqueues, localqueues, resourceflavors, workloadpriorityclasses]
  verbs: [list, watch]
# To keep the image check Active, and to find the pull secrets of the jobs that it checks.
- apiGroups: [kueue.x-k8s.io]
  resources: [admissionchecks/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [get]
# Kueue's settings for pods, and what its version can hold in a Workload.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [kueue-manager-config]
  verbs: [list, watch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [workloads.kueue.x-k8s.io]
  verbs: [list, watch]
# To know which extended resources DRA provides, which claims are for GPUs, and those GPUs' drivers.
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
  verbs: [list, watch]
# To know where a pod's volumes can be attached.
- apiGroups: [""]
  resources: [persistentvolumeclaims, persistentvolumes]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [list, watch]
# Cluster-wide, because NFD's namespace may not exist yet.
- apiGroups: [nfd.k8s-sigs.io]
  resources: [nodefeatures]
  verbs: [list, watch]
# The estimates that tenants read. A server-side apply creates it, so the name limits that too.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [tollgate-estimates]
  verbs: [list, watch, create, patch, delete]
# What those estimates rest on, besides the above.
- apiGroups: [kueue.x-k8s.io]
  resources: [cohorts, topologies]
  verbs: [list]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tollgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tollgate
subjects:
- kind: ServiceAccount
  name: tollgate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tollgate
rules:
# Image compatibility specs.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch]
# The copy of the NodeFeatures that speeds up a start.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [tollgate-node-features]
  verbs: [create, patch]
# Copies of the pods that are to be resubmitted.
- apiGroups: [""]
  resources: [podtemplates]
  verbs: [get, list, watch, create, delete]
# Leader election. RBAC cannot limit create to one name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [tollgate]
  verbs: [get, patch]
# How far usage has been reported, for the next leader.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [tollgate-usage]
  verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tollgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tollgate
subjects:
- kind: ServiceAccount
  name: tollgate
