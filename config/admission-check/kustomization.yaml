# Tollgate as an AdmissionCheck for Kueue's jobs, and nothing else. It has no access to pods.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../base
patches:
- target:
    kind: Deployment
    name: tollgate
  patch: |-
    - op: add
      path: /spec/template/spec/containers/0/command/-
      value: --admission-check-only
- path: rbac.yaml
