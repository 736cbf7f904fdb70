"""The objects that scenarios create, and traits: parts of a pod, in the form of merge patches."""

from datetime import datetime, timezone
from functools import reduce

from sandbox.kubectl import Object

KUEUE = "kueue.x-k8s.io/v1beta2"
QUEUE_LABEL, GATE = "tollgate.dev/queue", "tollgate.dev/admission"
# Node labels. The first keeps even a pod that no queue holds on its own run's nodes.
RUN, POOL = "example.com/run", "example.com/pool"
BLOCK, RACK, HOST = "example.com/block", "example.com/rack", "kubernetes.io/hostname"
# Annotations that tell the stand-in kubelet how a pod behaves.
STAYS_UNREADY, IGNORES_SIGTERM = "example.com/stays-unready", "example.com/ignores-sigterm"
LIMIT = "max-exec-time-seconds"
PRIORITIES = {"low": 10, "medium": 100, "high": 1000}


def now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def true_condition(kind: str) -> Object:
    when = {"lastTransitionTime": now()}
    return {"type": kind, "status": "True", "reason": kind, "message": "", **when}


def merged(*patches: Object) -> Object:
    """As the API server applies merge patches: `None` removes a key."""

    def merge(base: Object, patch: Object) -> Object:
        nested = {k: merge(base.get(k, {}), v) for k, v in patch.items() if isinstance(v, dict)}
        return {key: value for key, value in (base | patch | nested).items() if value is not None}

    return reduce(merge, patches, {})


def qualified(key: str) -> str:
    """A key with no prefix is one of Kueue's."""
    return key if "/" in key else f"kueue.x-k8s.io/{key}"


def label(key: str, value: object) -> Object:
    return {"metadata": {"labels": {qualified(key): None if value is None else str(value)}}}


def annotation(key: str, value: object) -> Object:
    return {"metadata": {"annotations": {qualified(key): None if value is None else str(value)}}}


def spec(**fields: object) -> Object:
    return {"spec": fields}


def group(count: object, name: str = "team") -> Object:
    return merged(label("pod-group-name", name), annotation("pod-group-total-count", count))


def priority(name: str | None) -> Object:
    return label("priority-class", name)


UNREADY = annotation(STAYS_UNREADY, "true")
SLOW_TO_STOP = merged(annotation(IGNORES_SIGTERM, "true"), spec(terminationGracePeriodSeconds=600))
UNSCHEDULED = spec(schedulerName="absent")
FAST = annotation("pod-group-fast-admission", "true")
LAST_TRY = annotation("retriable-in-group", "false")


def container(image: str, cpu: int, name: str = "main") -> Object:
    return {"name": name, "image": image, "resources": {"requests": {"cpu": cpu} if cpu else {}}}


def pod(namespace: str, image: str, cpu: int) -> Object:
    return spec(
        containers=[container(image, cpu)],
        restartPolicy="Never",
        nodeSelector={RUN: namespace},
        # The token's mount has a random name, which no prebuilt Workload could match.
        automountServiceAccountToken=False,
    )


def node(name: str, cpu: int, labels: Object) -> Object:
    platform = {"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux"}
    return {
        "metadata": {"name": name, "labels": {HOST: name, **platform, **labels}},
        "status": {
            "allocatable": {"cpu": cpu, "memory": "32Gi", "pods": 110},
            "conditions": [true_condition("Ready")],
        },
    }


def of_kueue(kind: str, name: str, *parts: Object) -> Object:
    return merged({"apiVersion": KUEUE, "kind": kind, "metadata": {"name": name}}, *parts)


def quota(cpus: dict[str, int]) -> Object:
    flavors = [
        {"name": flavor, "resources": [{"name": "cpu", "nominalQuota": count}]}
        for flavor, count in cpus.items()
    ]
    return spec(resourceGroups=[{"coveredResources": ["cpu"], "flavors": flavors}])


def shared() -> list[Object]:
    """What every run may refer to."""
    levels = [{"nodeLabel": it} for it in (BLOCK, RACK, HOST)]
    return [
        *(of_kueue("WorkloadPriorityClass", it, {"value": n}) for it, n in PRIORITIES.items()),
        of_kueue("WorkloadPriorityClass", "default", {"value": 50}),
        of_kueue("Topology", "racks", spec(levels=levels)),
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": "urgent"},
            "value": 500,
        },
    ]
