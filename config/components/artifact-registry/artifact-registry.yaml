apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers:
- name: auth-provider-gcp
  apiVersion: credentialprovider.kubelet.k8s.io/v1
  matchImages:
  - "*.pkg.dev"
  - gcr.io
  - "*.gcr.io"
  defaultCacheDuration: 1m
  args: [get-credentials]
  # Without these, the plugin forbids caching and runs for every look-up.
  env:
  - {name: KUBE_SIDECAR_CACHE_DURATION, value: 1m}
  - {name: KUBE_SIDECAR_CACHE_TYPE, value: global}
