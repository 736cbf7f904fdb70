# Adds Tollgate's scheduling gate to queued pods. Needs Kubernetes 1.34, with the feature gate
# MutatingAdmissionPolicy and the API admissionregistration.k8s.io/v1beta1 switched on.
# From Kubernetes 1.36, use ../gate-policy-v1.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- policy.yaml
