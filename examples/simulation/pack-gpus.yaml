# For --compare: fill one node's GPUs before starting on the next.
apiVersion: tollgate.dev/v1alpha1
kind: Simulation
spec:
  scorers: {leastAllocated: 0, balanced: 0, mostAllocated: 1}
  scoredResources: {nvidia.com/gpu: 1}
