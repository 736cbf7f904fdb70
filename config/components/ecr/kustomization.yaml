# Reads Amazon ECR with the IAM role of Tollgate's ServiceAccount.
# List it after credential-providers. The image needs the plugin ecr-credential-provider.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
- name: tollgate-credential-providers
  namespace: tollgate-system
  behavior: merge
  files:
  - ecr.yaml
