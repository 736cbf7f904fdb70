# What if reports waited for its quota, and did not take it back?
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: reports}
spec:
  cohortName: company
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [cpu]
    flavors:
    - name: standard
      resources: [{name: cpu, nominalQuota: 96}]
