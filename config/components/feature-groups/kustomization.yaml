# Keeps a NodeFeatureGroup for each compatibility spec in use. NFD 0.16 or later lists the nodes of
# each, if its feature gate NodeFeatureGroupAPI is on.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- rbac.yaml
patches:
- target:
    kind: Deployment
    name: tollgate
  patch: |-
    - op: add
      path: /spec/template/spec/containers/0/command/-
      value: --mirror-specs
