"""Racks of nodes for topology-aware flavors, and what Kueue says of them."""

from sandbox.kubectl import Object

from .objects import BLOCK, RACK, annotation, group, label, spec, true_condition
from .run import Run
from .space import MAIN
from .view import Fact, dig, of_workload

ONE_RACK = annotation("podset-required-topology", RACK)
INDEX = "pod-group-pod-index"


def add_node(run: Run, name: str, cpu: int = 1) -> None:
    """The first letter of its name is its rack."""
    run.node(name, label(BLOCK, "block"), label(RACK, name[0]), cpu=cpu)


def racks(run: Run, **cpus: int) -> None:
    run.flavor(MAIN, spec(topologyName="racks"))
    for name, cpu in cpus.items():
        add_node(run, name, cpu)
    run.queue(16)


def start_ranked(run: Run, pods: str, *traits: Object) -> None:
    for rank, name in enumerate(pods.split()):
        run.submit(name, group(len(pods.split())), label(INDEX, rank), *traits)


def cordon(run: Run, node: str) -> None:
    """With the taint that the node lifecycle controller would add."""
    taint = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
    run.edit_node(node, spec(unschedulable=True, taints=[taint]))


def fail_node(run: Run, node: str) -> None:
    run.edit_node(node, {"status": {"conditions": [true_condition("Ready") | {"status": "False"}]}})
    run.edit_node(
        node, spec(taints=[{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}])
    )


def unhealthy(pod: str, expected: str) -> Fact:
    def read(workload: Object) -> str:
        return " ".join(it["name"] for it in dig(workload, "status", "unhealthyNodes") or [])

    return of_workload(pod, "unhealthy nodes", read, expected)


def assigned(pod: str, expected: str) -> Fact:
    def read(workload: Object) -> str:
        names = []
        for pod_set in dig(workload, "status", "admission", "podSetAssignments") or []:
            for part in dig(pod_set, "topologyAssignment", "slices") or []:
                hosts = part["valuesPerLevel"][-1]
                it = hosts.get("individual") or {"roots": [hosts["universal"]]}
                names += [
                    it.get("prefix", "") + root + it.get("suffix", "") for root in it["roots"]
                ]
        return " ".join(sorted(names))

    return of_workload(pod, "assigned nodes", read, expected)
