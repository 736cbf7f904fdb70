# Spot nodes if they can run the pod, and regular ones if not.
# For Kueue 0.14 and older, replace v1beta2 with v1beta1.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: spot
spec:
  nodeLabels:
    tier: spot
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: regular
spec:
  nodeLabels:
    tier: regular
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: any-tier
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [cpu, memory]
    flavors:
    - name: spot
      resources:
      - name: cpu
        nominalQuota: 2
      - name: memory
        nominalQuota: 8Gi
    - name: regular
      resources:
      - name: cpu
        nominalQuota: 2
      - name: memory
        nominalQuota: 8Gi
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: any-tier
  namespace: default
spec:
  clusterQueue: any-tier
