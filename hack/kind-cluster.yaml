kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
- role: control-plane
- role: worker
  labels:
    pool: controllers
- role: worker
  labels:
    pool: jobs
    tier: spot
  kubeadmConfigPatches:
  - |
    kind: JoinConfiguration
    nodeRegistration:
      taints:
      - {key: kueue.x-k8s.io/kueue-admission, effect: NoSchedule}
      - {key: tier, value: spot, effect: NoSchedule}
- role: worker
  labels:
    pool: jobs
    tier: regular
  kubeadmConfigPatches:
  - |
    kind: JoinConfiguration
    nodeRegistration:
      taints:
      - {key: kueue.x-k8s.io/kueue-admission, effect: NoSchedule}
      - {key: tier, value: regular, effect: NoSchedule}
