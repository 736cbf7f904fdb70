# Makes this folder a post-renderer for Helm 4. Helm 3 takes post-render.sh itself.
apiVersion: v1
type: postrenderer/v1
name: tollgate-selector
version: 0.1.0
runtime: subprocess
runtimeConfig:
  platformCommand:
  - command: ${HELM_PLUGIN_DIR}/post-render.sh
