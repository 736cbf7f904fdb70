# No image is published. Build one with `make image`, and give its full name here.
image: controller
imagePullPolicy: IfNotPresent
imagePullSecrets: []
replicas: 2

# kueue, or embedded for a cluster without Kueue, which also installs the embedded admitter's CRDs.
admitter: kueue
# Only answer AdmissionChecks for Kueue's jobs. Tollgate then queues no pods, and has no access to any.
admissionCheckOnly: false
admissionTaintKey: kueue.x-k8s.io/kueue-admission
logLevel: info
# More flags for `tollgate run`, such as --on-bypass=delete.
extraArgs: []
extraEnv: []
# For --registry-ca and --registry-config.
extraVolumes: []
extraVolumeMounts: []

# Sized for 10,000 waiting pods on 5,000 nodes: see docs/performance.md.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
priorityClassName: ""

# For `helm template`. With `helm install`, use --create-namespace instead.
createNamespace: false

# Lets Tollgate get any Secret, so that it can use a pod's imagePullSecrets.
pullSecrets: false

# Adds the scheduling gate to queued pods. Needs Kubernetes 1.36, or 1.34 with
# MutatingAdmissionPolicy switched on. On 1.36, give `helm template` the flag
# --api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy.
gatePolicy: false

# Keeps a NodeFeatureGroup for each compatibility spec in use.
featureGroups: false

scheduler:
  # A second kube-scheduler, of the cluster's version. Its extender gets the settings above too.
  enabled: false
  repository: registry.k8s.io/kube-scheduler

bypassPolicy:
  # Needs Kubernetes 1.30.
  enabled: false
  validationActions: [Deny]
  # Kueue, and the operators that create the pods of its jobs.
  trustedUsers:
  - system:serviceaccount:kueue-system:kueue-controller-manager
