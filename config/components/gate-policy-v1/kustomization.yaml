# The gate policy for Kubernetes 1.36 and later, where nothing has to be switched on.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
- ../gate-policy
patches:
- target:
    kind: MutatingAdmissionPolicy(Binding)?
    labelSelector: app.kubernetes.io/name=tollgate
  patch: |-
    - {op: replace, path: /apiVersion, value: admissionregistration.k8s.io/v1}
