"""Judges every change of a pod or Workload against the truth. It does no I/O.

No rule but the timed one compares a pod with a Workload, so their watches need not be in step.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from sandbox.kubectl import Object

from ..churn import is_finished
from ..referee import Change, holds_quota
from .reach import cpu, is_released, may_get_flavor, reaches
from .truth import Node, Truth

WRONG_NODE = "released towards a node that cannot run it"
WIDENED = "a loss of knowledge opened what was closed"
WASTED_QUOTA = "quota for a pod that cannot use it"
NEEDLESS_DELETION = "deleted although nobody asked and nothing gains"

IDLE_QUOTA_SECONDS = 20


def owner(workload: Object) -> Object:
    reference: Object = workload["metadata"]["ownerReferences"][0]
    return reference


def waiting_reason(pod: Object) -> str | None:
    for condition in pod["status"].get("conditions", []):
        if (condition["type"], condition["status"]) == ("tollgate.dev/Admitted", "False"):
            return str(condition["reason"])
    return None


@dataclass
class Namespace:
    truth: Truth = field(default_factory=Truth)
    # Pods by name, and Workloads by UID.
    pods: dict[str, Object] = field(default_factory=dict)
    workloads: dict[str, Object] = field(default_factory=dict)
    # The first case of each rule that each pod broke.
    faults: dict[tuple[str, str], str] = field(default_factory=dict)
    # The pools from which each pod has been kept so far.
    closed: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    # Since when each Workload has held quota that no released pod uses.
    idle_since: dict[str, float] = field(default_factory=dict)

    def blame(self, rule: str, pod: str, detail: str) -> None:
        self.faults.setdefault((rule, pod), detail)

    def has_room(self, node: Node, pod: Object) -> bool:
        bound = [it for it in self.pods.values() if it["spec"].get("nodeName") == node.name]
        used = sum(cpu(it) for it in bound if not is_finished(it))
        return node.is_open and used + cpu(pod) <= node.cpu

    def could_run(self, pod: Object) -> bool:
        image = self.truth.images[pod["metadata"]["name"]]
        return any(it.runs(image) and self.has_room(it, pod) for it in self.truth.nodes)


class Referee:
    def __init__(self) -> None:
        self.namespaces: dict[str, Namespace] = {}

    def judge(self, change: Change) -> None:
        metadata = change.object["metadata"]
        space = self.namespaces[metadata["namespace"]]
        if change.kind == "Pod":
            _judge_pod(space, change)
            table, key = space.pods, metadata["name"]
        else:
            _judge_workload(space, change.object)
            table, key = space.workloads, metadata["uid"]
        table[key] = change.object
        if change.is_gone:
            del table[key]

    def judge_idle_quota(self, now: float) -> None:
        for space in self.namespaces.values():
            live = [it for it in space.pods.values() if is_released(it) and not is_finished(it)]
            users = {it["metadata"]["uid"] for it in live}
            space.idle_since = {
                uid: space.idle_since.get(uid, now)
                for uid, workload in space.workloads.items()
                if holds_quota(workload) and owner(workload)["uid"] not in users
            }
            for uid, since in space.idle_since.items():
                if now - since > IDLE_QUOTA_SECONDS:
                    pod = owner(space.workloads[uid])["name"]
                    space.blame(WASTED_QUOTA, pod, f"held unused for {IDLE_QUOTA_SECONDS} s")

    def excuse_idle_quota(self) -> None:
        """Nobody can give quota back while Tollgate or Kueue is down."""
        for space in self.namespaces.values():
            space.idle_since.clear()


def _judge_pod(space: Namespace, change: Change) -> None:
    pod, name = change.object, change.object["metadata"]["name"]
    before = space.pods.get(name)
    if waiting_reason(pod) == "IncompatibleImage":
        space.closed[name] |= set(space.truth.pools)
    if is_released(pod) and (before is None or before["spec"] != pod["spec"]):
        _judge_release(space, pod)
    was_deleted = before is not None and "deletionTimestamp" in before["metadata"]
    if (change.is_gone or "deletionTimestamp" in pod["metadata"]) and not was_deleted:
        _judge_deletion(space, pod)


def _judge_release(space: Namespace, pod: Object) -> None:
    name, truth, bound_to = pod["metadata"]["name"], space.truth, pod["spec"].get("nodeName")
    in_reach = [
        it for it in truth.nodes if bound_to in (None, it.name) and reaches(pod["spec"], it)
    ]
    for node in in_reach:
        if not node.runs(truth.images[name]) and name not in truth.unknowable:
            space.blame(WRONG_NODE, name, node.name)
    fixed = [it for it in in_reach if it.pool in truth.fixed_pools]
    if fixed and not bound_to and not any(space.has_room(it, pod) for it in fixed):
        space.blame(WASTED_QUOTA, name, "released to a fixed pool that has no room for it")


def _judge_deletion(space: Namespace, pod: Object) -> None:
    """No scenario has a rightful preemption, so only a pod that fits nowhere may make way."""
    name = pod["metadata"]["name"]
    if name in space.truth.asked_to_go:
        return
    if node := pod["spec"].get("nodeName"):
        space.blame(NEEDLESS_DELETION, name, f"it was {pod['status']['phase']} on {node}")
    elif space.could_run(pod):
        space.blame(NEEDLESS_DELETION, name, "a node had room for it")
    elif not any(space.could_run(it) for it in space.pods.values() if not is_released(it)):
        space.blame(NEEDLESS_DELETION, name, "no node could take a waiting pod")


def _judge_workload(space: Namespace, workload: Object) -> None:
    name, truth = owner(workload)["name"], space.truth
    if name in truth.unknowable:
        return
    spec = workload["spec"]["podSets"][0]["template"]["spec"]
    open_pools = {it for it in truth.pools if may_get_flavor(spec, it)}
    unfit = truth.unfit_pools(name)
    for pool in open_pools & unfit:
        rule = WIDENED if pool in space.closed[name] else WASTED_QUOTA
        space.blame(rule, name, f"its Workload may get {pool}")
    space.closed[name] |= set(truth.pools) - open_pools
    if holds_quota(workload):
        pool = workload["status"]["admission"]["podSetAssignments"][0]["flavors"]["cpu"]
        if pool in unfit:
            space.blame(WASTED_QUOTA, name, f"reserved in {pool}")
