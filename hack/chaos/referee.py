"""Judges every state that the cluster went through. It does no I/O."""

from collections import Counter
from dataclasses import dataclass, field

from sandbox.kubectl import Object

from .churn import QUOTA, group_of, is_finished

ADMISSION = "kueue.x-k8s.io/kueue-admission"


@dataclass
class Change:
    kind: str
    is_gone: bool
    object: Object

    @property
    def revision(self) -> int:
        """All kinds share one etcd, so this orders the changes of different watches."""
        return int(self.object["metadata"]["resourceVersion"])


def condition(holder: Object, kind: str) -> Object | None:
    conditions = holder.get("status", {}).get("conditions", [])
    return next((it for it in conditions if it["type"] == kind and it["status"] == "True"), None)


def holds_quota(workload: Object) -> bool:
    return "admission" in workload.get("status", {}) and not condition(workload, "Finished")


def annotation(pod: Object, name: str) -> str:
    return str(pod["metadata"].get("annotations", {}).get(f"tollgate.dev/{name}", ""))


def open_flavors(pod: Object) -> list[str]:
    """Going by its tolerations, and not by what Tollgate says of it."""
    tolerations = pod["spec"].get("tolerations", [])
    if is_finished(pod) or all(it["key"] != ADMISSION for it in tolerations):
        return []
    return [it["value"] for it in tolerations if it["key"] == "tier"]


@dataclass
class Referee:
    deleted_by_users: set[str]
    # Each fault, with the revision at which it first showed.
    faults: dict[str, int] = field(default_factory=dict)
    released: set[str] = field(default_factory=set)
    released_members: set[str] = field(default_factory=set)
    preempted: dict[str, Object] = field(default_factory=dict)
    resubmitted: set[str] = field(default_factory=set)
    _pods: dict[str, Object] = field(default_factory=dict)
    _workloads: dict[str, Object] = field(default_factory=dict)

    def replay(self, changes: list[Change], events: list[Object]) -> None:
        for change in sorted(changes, key=lambda it: it.revision):
            uid = change.object["metadata"]["uid"]
            table = self._pods if change.kind == "Pod" else self._workloads
            found = self._judge_pod(change) if change.kind == "Pod" else []
            table[uid] = change.object
            if change.is_gone:
                del table[uid]
            for fault in found + self._judge_quota():
                self.faults.setdefault(fault, change.revision)
        self._judge_aftermath(events)

    def _judge_pod(self, change: Change) -> list[str]:
        pod, metadata = change.object, change.object["metadata"]
        uid, name = metadata["uid"], f"{metadata['name']} ({metadata['uid']})"
        self.resubmitted |= {annotation(pod, "resubmitted-from")} - {""}
        if open_flavors(pod):
            self.released.add(uid)
            self.released_members |= {uid} if group_of(pod) else set()
        found = [f"{name} was accused of a bypass"] if condition(pod, "tollgate.dev/Bypass") else []
        is_deleted = change.is_gone or "deletionTimestamp" in metadata
        if is_deleted and uid not in self.deleted_by_users and uid not in self.preempted:
            self.preempted[uid] = pod
            workload = self._workloads.get(annotation(pod, "workload-uid"), {})
            if uid not in self.released or not condition(workload, "Preempted"):
                found.append(f"{name} was deleted without having been preempted")
        return found

    def _judge_quota(self) -> list[str]:
        found, used = [], Counter[str]()
        for uid, pod in self._pods.items():
            if flavors := open_flavors(pod):
                used.update(flavors)
                workload = self._workloads.get(annotation(pod, "workload-uid"), {})
                if not holds_quota(workload) or [_flavor(workload)] != flavors:
                    found.append(f"{pod['metadata']['name']} ({uid}) is released without quota")
        return found + [f"{it} is over its quota" for it in used if used[it] > QUOTA[it]]

    def _judge_aftermath(self, events: list[Object]) -> None:
        told = Counter(it["involvedObject"]["uid"] for it in events if it["reason"] == "Preempted")
        for uid, pod in self.preempted.items():
            name, revision = pod["metadata"]["name"], int(pod["metadata"]["resourceVersion"])
            if told[uid] != 1:
                self.faults[f"{name} ({uid}) has {told[uid]} Preempted Events"] = revision
            if annotation(pod, "resubmit") and not is_finished(pod) and uid not in self.resubmitted:
                self.faults[f"{name} ({uid}) was never resubmitted"] = revision


def _flavor(workload: Object) -> str:
    return str(workload["status"]["admission"]["podSetAssignments"][0]["flavors"]["cpu"])
