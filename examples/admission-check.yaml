# The image check for Kueue's own jobs. Add it to the spec of a ClusterQueue:
#
#   admissionChecksStrategy:
#     admissionChecks:
#     - name: images
#
# Before Kueue 0.15, the apiVersion is kueue.x-k8s.io/v1beta1.
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata:
  name: images
spec:
  controllerName: tollgate.dev/image-compatibility
