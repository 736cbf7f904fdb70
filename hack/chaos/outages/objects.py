"""The objects that scenarios create."""

from sandbox.kubectl import Object

from .truth import POOL, Image, Node

QUEUE = "queue"


def node(it: Node) -> Object:
    taints = [{"key": key, "value": it.taints[key], "effect": "NoSchedule"} for key in it.taints]
    return {
        "metadata": {"name": it.name, "labels": it.labels},
        "spec": {"taints": taints},
        "status": {
            "allocatable": {"cpu": it.cpu, "memory": "32Gi", "pods": 110},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def node_feature(it: Node) -> Object:
    modules: Object = {name: {} for name in ("nvme", it.module) if name}
    return {
        "apiVersion": "nfd.k8s-sigs.io/v1alpha1",
        "kind": "NodeFeature",
        "metadata": {"name": it.name, "labels": {"nfd.node.kubernetes.io/node-name": it.name}},
        "spec": {"features": {"flags": {"kernel.loadedmodule": {"elements": modules}}}},
    }


def queues(api: str, name: str, quotas: dict[str, int], are_fixed: bool) -> list[Object]:
    """A ClusterQueue, its flavors and its LocalQueue."""

    def new(kind: str, metadata: Object, spec: Object) -> Object:
        return {"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec}

    fixed = {"annotations": {"tollgate.dev/fixed-pool": "true"}} if are_fixed else {}
    flavors = [
        {"name": pool, "resources": [{"name": "cpu", "nominalQuota": quota}]}
        for pool, quota in quotas.items()
    ]
    spec = {
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}],
    }
    return [
        *(
            new("ResourceFlavor", {"name": it, **fixed}, {"nodeLabels": {POOL: it}})
            for it in quotas
        ),
        new("ClusterQueue", {"name": name}, spec),
        new("LocalQueue", {"name": QUEUE, "namespace": name}, {"clusterQueue": name}),
    ]


def pod(name: str, image: Image, cpu: int, resubmit: bool, spec: Object) -> Object:
    container = {"name": "main", "image": image.name, "resources": {"requests": {"cpu": cpu}}}
    return {
        "metadata": {
            "name": name,
            "labels": {"tollgate.dev/queue": QUEUE},
            "annotations": {"tollgate.dev/resubmit": "true"} if resubmit else {},
        },
        "spec": {"containers": [container], "restartPolicy": "Never", **spec},
    }


def volume_and_claim(namespace: str, claim: str) -> list[Object]:
    """No kubelet is there to mount it."""
    common = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    size = {"storage": "1Gi"}
    return [
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": namespace},
            "spec": {**common, "capacity": size, "hostPath": {"path": "/data"}},
        },
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": claim, "namespace": namespace},
            "spec": {**common, "resources": {"requests": size}, "volumeName": namespace},
        },
    ]


def policy_against_release(namespace: str, pods: list[str]) -> list[Object]:
    """Refuses these pods any further toleration."""
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": namespace}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"]}
    unchanged = "size(object.spec.tolerations) == size(oldObject.spec.tolerations)"
    policy = {
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "resourceRules": [{**rule, "resources": ["pods"], "resourceNames": pods}],
        },
        "validations": [{"expression": unchanged}],
    }
    binding = {"policyName": namespace, "validationActions": ["Deny"]}
    return [
        {**common, "kind": "ValidatingAdmissionPolicy", "spec": policy},
        {**common, "kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]
