# A component for Kueue's manifests. It keeps pods labelled tollgate.dev/queue out of Kueue's pod
# webhooks. A patch would replace any matchExpressions that are there, and a replacement adds one.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- operator.yaml
replacements:
- source: {kind: ConfigMap, name: tollgate-object-selector, fieldPath: data.operator}
  targets:
  - select: {kind: MutatingWebhookConfiguration, labelSelector: app.kubernetes.io/name=kueue}
    fieldPaths:
    - webhooks.[name=mpod.kb.io].objectSelector.matchExpressions.[key=tollgate.dev/queue].operator
    options: {create: true}
  - select: {kind: ValidatingWebhookConfiguration, labelSelector: app.kubernetes.io/name=kueue}
    fieldPaths:
    - webhooks.[name=vpod.kb.io].objectSelector.matchExpressions.[key=tollgate.dev/queue].operator
    options: {create: true}
