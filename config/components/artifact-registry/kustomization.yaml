# Reads Google Artifact Registry with the workload identity of Tollgate's ServiceAccount.
# List it after credential-providers. The image needs the plugin auth-provider-gcp.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
- name: tollgate-credential-providers
  namespace: tollgate-system
  behavior: merge
  files:
  - artifact-registry.yaml
