# A folder of its own, because config/embedded cannot include the folder that it is in.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tollgate-system
labels:
- pairs:
    app.kubernetes.io/name: tollgate
resources:
- namespace.yaml
- rbac.yaml
- viewer-role.yaml
- deployment.yaml
- disruption-budget.yaml
- metrics-service.yaml
