"""The nodes, queues and pods of every benchmark."""

import random
from collections.abc import Sequence

from sandbox.kubectl import Object

ADMISSION = "kueue.x-k8s.io/kueue-admission"
KUEUE = "kueue.x-k8s.io/v1beta2"
NODES_PER_POOL = 100
KERNELS = 20
REQUESTS = {"cpu": "100m", "memory": "128Mi"}
# The nodes of this flavor and of later ones are arm64.
FIRST_ARM_FLAVOR = 8


def node_name(index: int) -> str:
    return f"node-{index:04}"


def suits_the_image(name: str) -> bool:
    """Even nodes are Intel's, which the spec in examples/image-compatibility asks for."""
    return int(name.removeprefix("node-")) % 2 == 0


def _pool(index: int) -> int:
    return index // (2 * NODES_PER_POOL) * 2 + index % 2


def flavor_name(number: int) -> str:
    return f"tier-{number}" if number else "spot"


def node(index: int, is_tainted: bool, flavor: int = 0) -> Object:
    name, pool, tier = node_name(index), f"pool-{_pool(index)}", flavor_name(flavor)
    labels = {
        "kubernetes.io/arch": "amd64" if flavor < FIRST_ARM_FLAVOR else "arm64",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "topology.kubernetes.io/zone": f"zone-{index % 3}",
        "pool": pool,
        "tier": tier,
        **{f"feature.node.kubernetes.io/cpu-cpuid.FLAG{it:02}": "true" for it in range(44)},
    }
    taints = [
        {"key": key, "value": value, "effect": "NoSchedule"}
        for key, value in ((ADMISSION, pool), ("tier", tier))
    ]
    room = {"cpu": "256", "memory": "1Ti", "ephemeral-storage": "1Ti", "pods": "1000"}
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": taints if is_tainted else []},
        "status": {"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def node_feature(index: int) -> Object:
    """The shape of benches/verdicts.rs: 47 KB, of which the modules differ on every node."""
    name, pool = node_name(index), _pool(index)
    own, kernel, board = (random.Random(it) for it in (name, pool % KERNELS, f"pool-{pool}"))
    modules = ["ata_generic", *(f"module_{it}_{own.randrange(4)}" for it in range(150))]
    attributes = {
        "cpu.model": {"vendor_id": "Intel" if suits_the_image(name) else "AMD", "id": str(pool)},
        "kernel.config": {f"KERNEL_OPTION_{it:04}_X": kernel.choice("ym") for it in range(1500)},
        "system.name": {"nodename": name},
    }
    ids = ("device", "subsystem_vendor", "subsystem_device")
    devices = [
        {"class": kind, "vendor": "1b36", **{it: f"{board.getrandbits(16):04x}" for it in ids}}
        for kind in ["0200"] * 29 + ["0600"]
    ]
    features = {
        "flags": {"kernel.loadedmodule": {"elements": {it: {} for it in modules}}},
        "attributes": {key: {"elements": value} for key, value in attributes.items()},
        "instances": {"pci.device": {"elements": [{"attributes": it} for it in devices]}},
    }
    return {
        "apiVersion": "nfd.k8s-sigs.io/v1alpha1",
        "kind": "NodeFeature",
        "metadata": {"name": name, "labels": {"nfd.node.kubernetes.io/node-name": name}},
        "spec": {"features": features},
    }


def of_kueue(kind: str, metadata: Object, spec: Object) -> Object:
    return {"apiVersion": KUEUE, "kind": kind, "metadata": metadata, "spec": spec}


def flavor(name: str = "spot") -> Object:
    return of_kueue("ResourceFlavor", {"name": name}, {"nodeLabels": {"tier": name}})


def queue(namespace: str, name: str, pods: int, checks: Sequence[str] = ()) -> list[Object]:
    """A ClusterQueue with quota for that many pods, and its LocalQueue."""
    quota = [
        {"name": "cpu", "nominalQuota": f"{100 * pods}m"},
        {"name": "memory", "nominalQuota": f"{128 * pods}Mi"},
    ]
    flavors = [{"name": "spot", "resources": quota}]
    spec: Object = {
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": ["cpu", "memory"], "flavors": flavors}],
    }
    if checks:
        spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": it} for it in checks]}
    return [
        of_kueue("ClusterQueue", {"name": name}, spec),
        of_kueue("LocalQueue", {"name": name, "namespace": namespace}, {"clusterQueue": name}),
    ]


def pod(name: str, image: str, labels: dict[str, str], is_gated: bool) -> Object:
    container = {
        "name": "main",
        "image": image,
        "command": ["sleep", "3600"],
        "resources": {"requests": REQUESTS},
    }
    gates = [{"name": "tollgate.dev/admission"}] if is_gated else []
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"containers": [container], "restartPolicy": "Never", "schedulingGates": gates},
    }


def workload(name: str, queue: str) -> Object:
    """For a `pod`, with nothing that Kueue can do without."""
    container = {"name": "main", "resources": {"requests": REQUESTS}}
    pod_set = {"template": {"spec": {"containers": [container]}}}
    return of_kueue("Workload", {"name": name}, {"queueName": queue, "podSets": [pod_set]})


def job(name: str, image: str, queue: str) -> Object:
    return {
        "metadata": {"name": name, "labels": {"kueue.x-k8s.io/queue-name": queue}},
        "spec": {"suspend": True, "template": {"spec": pod(name, image, {}, False)["spec"]}},
    }
