# A replacement can only copy from an object. This one is left out of the output.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tollgate-object-selector
  annotations:
    config.kubernetes.io/local-config: "true"
data:
  operator: DoesNotExist
