# Reads Azure Container Registry with the identity that your ConfigMap tollgate-azure names.
# List it after credential-providers. The image needs the plugin acr-credential-provider.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
- name: tollgate-credential-providers
  namespace: tollgate-system
  behavior: merge
  files:
  - acr.yaml
patches:
- patch: |-
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: tollgate
      namespace: tollgate-system
    spec:
      template:
        spec:
          containers:
          - name: controller
            volumeMounts:
            - name: azure
              mountPath: /etc/azure
              readOnly: true
          volumes:
          - name: azure
            configMap:
              name: tollgate-azure
