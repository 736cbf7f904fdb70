# For Alibaba's cluster-trace-gpu-v2023 (Apache-2.0), whose two CSV files are not in this repository.
# The trace has no queues, so each class of service is a team here, and each model of GPU a flavor.
apiVersion: tollgate.dev/v1alpha1
kind: Simulation
spec:
  traces:
  - file: openb_node_list_all_node.csv
    kind: Node
    columns:
      name: sn
      labels: {model: {column: model, default: none}}
      resources:
        cpu: {column: cpu_milli, unit: m}
        memory: {column: memory_mib, unit: Mi}
        nvidia.com/gpu: gpu
  - file: openb_pod_list_gpuspec33.csv
    resubmit: true
    columns:
      name: name
      queue: {column: qos, values: {LS: ls, BE: be, Burstable: burstable, Guaranteed: guaranteed}}
      nodeSelector: {model: gpu_spec}
      submitAt: creation_time
      startAt: scheduled_time
      endAt: deletion_time
      resources:
        cpu: {column: cpu_milli, unit: m}
        memory: {column: memory_mib, unit: Mi}
        nvidia.com/gpu: num_gpu
