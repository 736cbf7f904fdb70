# A second kube-scheduler that asks Tollgate which nodes can run a pod's images. `make deploy`
# fits it to the cluster's version. The namespace is left out, so that deleting this spares it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
- pairs:
    app.kubernetes.io/name: tollgate-scheduler
resources:
- rbac.yaml
- configuration.yaml
- deployment.yaml
