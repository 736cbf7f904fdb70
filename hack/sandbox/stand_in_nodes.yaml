# The workers of hack/kind-cluster.yaml. No kubelet stands behind them: see kubelet.py.
apiVersion: v1
kind: Node
metadata:
  name: controllers
  labels: {kubernetes.io/os: linux, kubernetes.io/arch: amd64, pool: controllers}
status:
  allocatable: {cpu: 8, memory: 32Gi, pods: 110}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata:
  name: spot
  labels: {kubernetes.io/os: linux, kubernetes.io/arch: amd64, pool: jobs, tier: spot}
spec:
  taints:
  - {key: kueue.x-k8s.io/kueue-admission, effect: NoSchedule}
  - {key: tier, value: spot, effect: NoSchedule}
status:
  allocatable: {cpu: 8, memory: 32Gi, pods: 110}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata:
  name: regular
  labels: {kubernetes.io/os: linux, kubernetes.io/arch: amd64, pool: jobs, tier: regular}
spec:
  taints:
  - {key: kueue.x-k8s.io/kueue-admission, effect: NoSchedule}
  - {key: tier, value: regular, effect: NoSchedule}
status:
  allocatable: {cpu: 8, memory: 32Gi, pods: 110}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: nfd.k8s-sigs.io/v1alpha1
kind: NodeFeature
metadata:
  name: spot
  namespace: node-feature-discovery
  labels: {nfd.node.kubernetes.io/node-name: spot}
spec:
  features:
    flags:
      kernel.loadedmodule: {elements: {nvme: {}}}
    attributes:
      cpu.model: {elements: {vendor_id: AMD}}
    instances:
      pci.device: {elements: [{attributes: {class: "0600", vendor: "1022"}}]}
---
apiVersion: nfd.k8s-sigs.io/v1alpha1
kind: NodeFeature
metadata:
  name: regular
  namespace: node-feature-discovery
  labels: {nfd.node.kubernetes.io/node-name: regular}
spec:
  features:
    flags:
      kernel.loadedmodule: {elements: {ata_generic: {}}}
    attributes:
      cpu.model: {elements: {vendor_id: Intel}}
    instances:
      pci.device: {elements: [{attributes: {class: "0600", vendor: "8086"}}]}
