apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: tollgate-gate
  labels:
    app.kubernetes.io/name: tollgate
spec:
  failurePolicy: Fail
  # A webhook may add the queue label later.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods]
  matchConditions:
  - name: queued
    expression: |-
      ["tollgate.dev/queue", "kueue.x-k8s.io/queue-name"].exists(key,
        key in object.metadata.?labels.orValue({}))
  # The API server refuses a pod that has both a node and a gate.
  - name: no-node
    expression: object.spec.?nodeName.orValue("") == ""
  # Tollgate takes the gate off any other pod that it leaves alone. These must not wait for that.
  - name: no-daemon
    expression: '!object.metadata.?ownerReferences.orValue([]).exists(it, it.kind == "DaemonSet")'
  - name: not-gated
    expression: '!object.spec.?schedulingGates.orValue([]).exists(it, it.name == "tollgate.dev/admission")'
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: |-
        has(object.spec.schedulingGates)
        ? [JSONPatch{op: "add", path: "/spec/schedulingGates/-", value: {"name": "tollgate.dev/admission"}}]
        : [JSONPatch{op: "add", path: "/spec/schedulingGates", value: [{"name": "tollgate.dev/admission"}]}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: tollgate-gate
  labels:
    app.kubernetes.io/name: tollgate
spec:
  policyName: tollgate-gate
---
# Labels the pod as well as gating it, so that Tollgate sees it even if its namespace's label goes.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: tollgate-default-queue
  labels:
    app.kubernetes.io/name: tollgate
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      # Admission depends on the pods of these.
      - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, kueue-system, tollgate-system]}
      - {key: tollgate.dev/default-queue, operator: Exists}
      - {key: tollgate.dev/default-queue, operator: NotIn, values: [""]}
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods]
  # The rules of src/api/default_queue.rs.
  matchConditions:
  - name: no-queue
    expression: |-
      !["tollgate.dev/queue", "kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/managed"].exists(key,
        key in object.metadata.?labels.orValue({}))
  - name: no-node
    expression: object.spec.?nodeName.orValue("") == ""
  - name: not-marked-by-kueue
    expression: |-
      !["kueue.x-k8s.io/workload", "kueue.x-k8s.io/pod-suspending-parent"].exists(key,
        key in object.metadata.?annotations.orValue({}))
  - name: no-daemon-or-job
    expression: |-
      !object.metadata.?ownerReferences.orValue([]).exists(it,
        it.?controller.orValue(false) && (it.apiVersion + " " + it.kind).matches(
          "^(apps/.* DaemonSet|batch/.* Job|kubeflow.org/.*Job|ray.io/.* RayCluster"
          + "|workload.codeflare.dev/.* AppWrapper)$"))
  variables:
  - name: queue
    expression: namespaceObject.metadata.labels["tollgate.dev/default-queue"]
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: |-
        has(object.metadata.labels)
        ? [JSONPatch{op: "add", path: "/metadata/labels/tollgate.dev~1queue", value: variables.queue}]
        : [JSONPatch{op: "add", path: "/metadata/labels", value: {"tollgate.dev/queue": variables.queue}}]
  - patchType: JSONPatch
    jsonPatch:
      expression: |-
        has(object.metadata.annotations)
        ? [JSONPatch{op: "add", path: "/metadata/annotations/tollgate.dev~1defaulted-queue", value: variables.queue}]
        : [JSONPatch{op: "add", path: "/metadata/annotations", value: {"tollgate.dev/defaulted-queue": variables.queue}}]
  - patchType: JSONPatch
    jsonPatch:
      expression: |-
        !has(object.spec.schedulingGates)
        ? [JSONPatch{op: "add", path: "/spec/schedulingGates", value: [{"name": "tollgate.dev/admission"}]}]
        : object.spec.schedulingGates.exists(it, it.name == "tollgate.dev/admission") ? []
        : [JSONPatch{op: "add", path: "/spec/schedulingGates/-", value: {"name": "tollgate.dev/admission"}}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: tollgate-default-queue
  labels:
    app.kubernetes.io/name: tollgate
spec:
  policyName: tollgate-default-queue
