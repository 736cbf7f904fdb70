# Runs the kubelet credential providers in the image's /plugins. The components ecr,
# artifact-registry and acr each merge a CredentialProviderConfig into the ConfigMap, and so can
# your overlay. See docs/cloud-registries.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
- name: tollgate-credential-providers
  namespace: tollgate-system
patches:
- target:
    kind: Deployment
    name: tollgate
  patch: |-
    - op: add
      path: /spec/template/spec/containers/0/command/-
      value: --image-credential-provider-config=/etc/credential-providers
    - op: add
      path: /spec/template/spec/containers/0/command/-
      value: --image-credential-provider-bin-dir=/plugins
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
            - name: credential-providers
              mountPath: /etc/credential-providers
              readOnly: true
          volumes:
          - name: credential-providers
            configMap:
              name: tollgate-credential-providers
