# Cluster-wide, because NFD's namespace may not exist yet.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tollgate-feature-groups
  labels:
    app.kubernetes.io/name: tollgate
rules:
- apiGroups: [nfd.k8s-sigs.io]
  resources: [nodefeaturegroups]
  verbs: [list, watch, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tollgate-feature-groups
  labels:
    app.kubernetes.io/name: tollgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tollgate-feature-groups
subjects:
- kind: ServiceAccount
  name: tollgate
  namespace: tollgate-system
