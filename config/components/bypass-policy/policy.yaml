apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tollgate-bypass
  labels:
    app.kubernetes.io/name: tollgate
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [CREATE, UPDATE]
      resources: [pods]
    # Nothing on a pod proves that Kueue admitted its Job, so the Job is checked in its place.
    - apiGroups: [batch]
      apiVersions: [v1]
      operations: [CREATE, UPDATE]
      resources: [jobs]
  variables:
  # The first three are settings.
  - name: taintKey
    expression: '"kueue.x-k8s.io/kueue-admission"'
  - name: tollgate
    expression: '"system:serviceaccount:tollgate-system:tollgate"'
  - name: trustedUsers
    expression: '["system:serviceaccount:kueue-system:kueue-controller-manager"]'
  - name: isPod
    expression: request.resource.resource == "pods"
  - name: isUpdate
    expression: request.operation == "UPDATE"
  - name: spec
    expression: 'variables.isPod ? dyn(object.spec) : dyn(object.spec).template.spec'
  - name: oldSpec
    expression: |-
      !variables.isUpdate ? dyn({})
      : variables.isPod ? dyn(oldObject.spec) : dyn(oldObject.spec).template.spec
  # Anyone can write an owner reference, so it counts only from the controller of that kind.
  - name: isFromItsController
    expression: |-
      variables.isPod && !variables.isUpdate
      && object.metadata.?ownerReferences.orValue([]).exists(owner,
        owner.kind in ["DaemonSet", "Job"] && owner.?controller.orValue(false)
        && request.userInfo.username in [
          "system:kube-controller-manager",
          "system:serviceaccount:kube-system:"
            + (owner.kind == "Job" ? "job" : "daemon-set") + "-controller"])
  # This annotation cannot be added later, and a kubelet never runs a pod that has it.
  - name: isMirror
    expression: |-
      variables.isPod && "kubernetes.io/config.mirror" in object.metadata.?annotations.orValue({})
  - name: isExempt
    expression: |-
      request.userInfo.username in variables.trustedUsers
      || (variables.isUpdate && request.userInfo.username == variables.tollgate)
      || variables.isFromItsController || variables.isMirror
  validations:
  - expression: |-
      variables.isExempt || variables.spec.?tolerations.orValue([]).all(it,
        it in variables.oldSpec.?tolerations.orValue([])
        || (it.?key.orValue("") == ""
          ? !(it.?effect.orValue("") in ["", "NoSchedule"]) : it.key != variables.taintKey))
    reason: Forbidden
    messageExpression: |-
      "only admission through a queue may let a pod tolerate " + variables.taintKey
      + ": remove that toleration, and any that has no key"
  - expression: |-
      variables.isExempt || variables.spec.?nodeName.orValue("") == ""
      || variables.spec.?nodeName == variables.oldSpec.?nodeName
    reason: Forbidden
    message: "nodeName would skip the queue: choose the node with a node selector or affinity"
  - expression: |-
      variables.isExempt || !variables.isPod
      || ["workload", "workload-uid", "flavors", "released-at"].all(name,
        object.metadata.?annotations[?("tollgate.dev/" + name)].orValue("")
        == (variables.isUpdate
          ? oldObject.metadata.?annotations[?("tollgate.dev/" + name)].orValue("") : ""))
    reason: Forbidden
    message: >-
      only Tollgate may set or change its record of a release: the annotations
      tollgate.dev/workload, workload-uid, flavors and released-at
  - expression: |-
      variables.isExempt || !variables.isPod || !variables.isUpdate
      || !oldObject.metadata.?annotations[?"tollgate.dev/workload-uid"].hasValue()
      || ["tollgate.dev/queue", "kueue.x-k8s.io/queue-name"].all(key,
        object.metadata.?labels[?key] == oldObject.metadata.?labels[?key])
    reason: Forbidden
    message: a released pod keeps its queue label
  - expression: |-
      variables.isExempt || !variables.isPod
      || (!["tollgate.dev/queue", "kueue.x-k8s.io/queue-name"].exists(key,
        key in object.metadata.?labels.orValue({}))
        && namespaceObject.metadata.?labels[?"tollgate.dev/default-queue"].orValue("") == "")
      || variables.oldSpec.?schedulingGates.orValue([]).all(it,
        it.name != "tollgate.dev/admission" || it in variables.spec.?schedulingGates.orValue([]))
    reason: Forbidden
    message: only admission through its queue may remove the gate tollgate.dev/admission from a pod
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tollgate-bypass
  labels:
    app.kubernetes.io/name: tollgate
spec:
  policyName: tollgate-bypass
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, tollgate-system]}
      - {key: tollgate.dev/bypass-policy, operator: NotIn, values: [exempt]}
