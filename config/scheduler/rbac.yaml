apiVersion: v1
kind: ServiceAccount
metadata:
  name: tollgate-scheduler
  namespace: tollgate-system
---
# Kubernetes keeps these two roles in step with what its scheduler needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tollgate-scheduler-pods
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:kube-scheduler
subjects:
- kind: ServiceAccount
  name: tollgate-scheduler
  namespace: tollgate-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tollgate-scheduler-volumes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:volume-scheduler
subjects:
- kind: ServiceAccount
  name: tollgate-scheduler
  namespace: tollgate-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tollgate-scheduler
rules:
# The extender annotates a refused pod to have it tried again.
- apiGroups: [""]
  resources: [pods]
  verbs: [patch]
- apiGroups: [nfd.k8s-sigs.io]
  resources: [nodefeatures]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tollgate-scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tollgate-scheduler
subjects:
- kind: ServiceAccount
  name: tollgate-scheduler
  namespace: tollgate-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tollgate-scheduler
  namespace: tollgate-system
rules:
# Image compatibility specs.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch]
# Leader election. system:kube-scheduler already allows creating a Lease.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [tollgate-scheduler]
  verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tollgate-scheduler
  namespace: tollgate-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tollgate-scheduler
subjects:
- kind: ServiceAccount
  name: tollgate-scheduler
  namespace: tollgate-system
