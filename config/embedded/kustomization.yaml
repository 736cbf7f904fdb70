# Tollgate with its own admitter. Never apply this where Kueue is installed: it would replace
# Kueue's CRDs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../base
- crds
patches:
- target:
    kind: Deployment
    name: tollgate
  patch: |-
    - op: add
      path: /spec/template/spec/containers/0/command/-
      value: --admitter=embedded
- target:
    kind: ClusterRole
    name: tollgate
  path: rbac-patch.yaml
