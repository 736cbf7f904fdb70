# Lets Tollgate read the imagePullSecrets that queued pods name. RBAC cannot tell those from other
# Secrets, so this lets it read any Secret whose name it knows. It cannot list or watch them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- rbac.yaml
