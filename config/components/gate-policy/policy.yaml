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
