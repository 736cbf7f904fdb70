apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tollgate-pull-secrets
  labels:
    app.kubernetes.io/name: tollgate
rules:
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tollgate-pull-secrets
  labels:
    app.kubernetes.io/name: tollgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tollgate-pull-secrets
subjects:
- kind: ServiceAccount
  name: tollgate
  namespace: tollgate-system
- kind: ServiceAccount
  name: tollgate-scheduler
  namespace: tollgate-system
