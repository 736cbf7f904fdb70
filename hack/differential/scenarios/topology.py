"""Topology-aware flavors."""

import json

from sandbox.kubectl import Object

from ..objects import BLOCK, HOST, RACK, SLOW_TO_STOP, annotation, group, label, merged
from ..racks import (
    INDEX,
    ONE_RACK,
    add_node,
    assigned,
    cordon,
    fail_node,
    racks,
    start_ranked,
    unhealthy,
)
from ..run import Run
from ..space import Space
from ..view import FAILED, GONE, RUNS, STOPPING, WAITS, Fact, dig, is_queued, nodes


def topology_for_a_lone_pod(run: Run) -> None:
    racks(run, x1=1, y1=2)
    run.submit("a", ONE_RACK, cpu=2)
    run.expect("placed", {"a": RUNS}, nodes("a", "y1"), cpus=2)
    run.submit("b", ONE_RACK, cpu=2)
    run.expect("quota but no room", {"a": RUNS, "b": WAITS}, is_queued("b"), cpus=2)


def topology_required(run: Run) -> None:
    racks(run, x1=1, x2=1, y1=1)
    run.submit("a b c", group(3), ONE_RACK)
    run.expect("no rack is large enough", {"a b c": WAITS}, is_queued("a"), cpus=0)
    add_node(run, "x3")
    run.expect("one has grown", {"a b c": RUNS}, nodes("a b c", "x1 x2 x3"), cpus=3)


def topology_preferred(run: Run) -> None:
    racks(run, x1=1, x2=1, y1=1)
    run.submit("a b c", group(3), annotation("podset-preferred-topology", RACK))
    run.expect("spread out", {"a b c": RUNS}, nodes("a b c", "x1 x2 y1"), cpus=3)


def topology_implied(run: Run) -> None:
    racks(run, x1=1, y1=2)
    run.submit("a b c", group(3))
    run.expect("placed", {"a b c": RUNS}, nodes("a b c", "x1 y1 y1"), cpus=3)
    run.submit("d", annotation("podset-unconstrained-topology", "true"))
    run.expect("quota but no room", {"a b c": RUNS, "d": WAITS}, is_queued("d"), cpus=3)


def topology_on_a_plain_flavor(run: Run) -> None:
    run.queue(4)
    run.submit("a", ONE_RACK)
    run.submit("b")
    run.expect("only the other runs", {"a": WAITS, "b": RUNS}, cpus=1, hold=3)


def _in_pairs(run: Run, *slices: Object) -> None:
    """Without slices, three would share the largest node."""
    racks(run, x1=3, x2=1, y1=2)
    run.submit("a b c d", group(4), annotation("podset-required-topology", BLOCK), *slices)
    run.expect("in pairs", {"a b c d": RUNS}, nodes("a b c d", "x1 x1 y1 y1"), cpus=4)


def topology_slices(run: Run) -> None:
    level = annotation("podset-slice-required-topology", HOST)
    _in_pairs(run, level, annotation("podset-slice-size", 2))


def topology_slice_constraints(run: Run) -> None:
    layers = json.dumps([{"topology": HOST, "size": 2}])
    _in_pairs(run, annotation("podset-slice-required-topology-constraints", layers))


def topology_pod_set_group(run: Run) -> None:
    """On its own, the leader would take the rack that it fills."""
    racks(run, x1=1, y1=2, y2=2, y3=1)
    together = merged(group(3), ONE_RACK, SLOW_TO_STOP, annotation("podset-group-name", "together"))
    run.submit("leader", together)
    run.submit("a b", together, cpu=2)
    run.expect("in one rack", {"leader a b": RUNS}, nodes("leader a b", "y1 y2 y3"), cpus=5)


def _in_rank_order(run: Run, key: str, *traits: Object, first: int = 0) -> None:
    """The ranks follow neither the names nor the order of creation."""
    racks(run, x1=1, x2=1, x3=1, x4=1)
    ranks = {"a": 2, "b": 0, "c": 3, "d": 1}
    for name, rank in ranks.items():
        run.submit(name, group(4), ONE_RACK, label(key, rank + first), *traits)
    places = (nodes(name, f"x{rank + 1}") for name, rank in ranks.items())
    run.expect("placed by rank", {"a b c d": RUNS}, *places, cpus=4)


def topology_ranks(run: Run) -> None:
    _in_rank_order(run, INDEX)


def topology_ranks_from_another_label(run: Run) -> None:
    _in_rank_order(run, "example.com/rank", annotation(f"{INDEX}-label", "example.com/rank"))


def topology_ranks_with_an_offset(run: Run) -> None:
    _in_rank_order(
        run,
        "example.com/rank",
        annotation(f"{INDEX}-label", "example.com/rank"),
        annotation("pod-index-offset", 1),
        first=1,
    )


def topology_node_replaced_after_its_pod_is_gone(run: Run) -> None:
    """One pod is left to own the Workload, and Kueue must still take it for a group's."""
    racks(run, x1=1, x2=1)
    start_ranked(run, "a b", ONE_RACK)
    run.expect("started", {"a b": RUNS}, nodes("a", "x1"), cpus=2)
    add_node(run, "x3")
    run.delete("a")
    run.expect("deleted", {"a": GONE, "b": RUNS}, cpus=2)
    fail_node(run, "x1")
    run.expect("reassigned", {"b": RUNS}, assigned("b", "x2 x3"), cpus=2)
    run.submit("c", group(2), label(INDEX, 0), ONE_RACK)
    run.expect("replaced", {"b c": RUNS}, nodes("c", "x3"), cpus=2)


def topology_replacement_takes_the_free_node(run: Run) -> None:
    racks(run, x1=1, x2=1, x3=1)
    start_ranked(run, "a b c", ONE_RACK)
    run.expect("started", {"a b c": RUNS}, cpus=3)
    node = run.pod("b")["spec"]["nodeName"].removeprefix(run.own(""))
    run.report("b", "Failed")
    run.submit("d", group(3), label(INDEX, 1), ONE_RACK)
    run.expect("replaced", {"a c d": RUNS, "b": FAILED}, nodes("d", node), cpus=3)


def topology_node_cordoned(run: Run) -> None:
    """Kueue leaves the group alone only if it finds the pods, which it does by an annotation."""

    def names_its_workload(space: Space) -> bool:
        named = dig(space.pod("a"), "metadata", "annotations", "kueue.x-k8s.io/workload")
        return named in space.all("workloads")

    racks(run, x1=1, x2=1)
    run.submit("a b", group(2), ONE_RACK)
    run.expect("started", {"a b": RUNS}, cpus=2)
    cordon(run, "x1")
    found = Fact("a: names its Workload", names_its_workload, True)
    run.expect("it runs on", {"a b": RUNS}, found, unhealthy("a", ""), cpus=2, hold=4)


def _loses_its_first_node(run: Run, spare: str) -> tuple[str, str]:
    """Returns the pod that was on that node, which is being deleted, and the other."""
    racks(run, x1=1, x2=1)
    run.submit("a b", group(2), ONE_RACK, SLOW_TO_STOP)
    run.expect("started", {"a b": RUNS}, nodes("a b", "x1 x2"), cpus=2)
    add_node(run, spare)
    lost, kept = sorted("ab", key=lambda it: run.pod(it)["spec"]["nodeName"])
    fail_node(run, "x1")
    run.report(lost, "Running", ready=False)
    run.expect("nothing moves yet", {"a b": RUNS}, assigned("a", "x1 x2"), cpus=2)
    run.delete(lost)
    return lost, kept


def topology_node_replaced(run: Run) -> None:
    lost, kept = _loses_its_first_node(run, "x3")
    run.expect("reassigned", {lost: STOPPING, kept: RUNS}, assigned(kept, "x2 x3"), cpus=2)
    run.report(lost, "Failed")
    run.submit("c", group(2), ONE_RACK)
    run.expect("replaced", {lost: GONE, f"{kept} c": RUNS}, nodes("c", "x3"), cpus=2)


def topology_node_cannot_be_replaced(run: Run) -> None:
    _loses_its_first_node(run, "y1")
    run.expect("evicted", {"a b": STOPPING}, cpus=2)
    run.report("a b", "Failed")
    run.expect("stopped", {"a b": GONE}, cpus=0)


def topology_ranked_node_replaced(run: Run) -> None:
    """The pod ends before its node fails."""
    racks(run, x1=1, x2=1)
    start_ranked(run, "a b", ONE_RACK)
    run.expect("started", {"a b": RUNS}, nodes("a", "x1"), cpus=2)
    add_node(run, "x3")
    run.report("a", "Failed")
    run.expect("failed", {"a": FAILED, "b": RUNS}, cpus=2)
    fail_node(run, "x1")
    moved = assigned("b", "x2 x3"), unhealthy("b", "")
    run.expect("reassigned", {"a": FAILED, "b": RUNS}, *moved, cpus=2)
    run.submit("c", group(2), label(INDEX, 0), ONE_RACK)
    run.expect("replaced", {"a": FAILED, "b c": RUNS}, nodes("c", "x3"), cpus=2)
