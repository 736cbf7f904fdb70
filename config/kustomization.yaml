# Tollgate beside an installed Kueue. For a cluster without Kueue, use config/embedded.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- base
