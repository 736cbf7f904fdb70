"""What a user sees, as lines of text that can be compared."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from chaos.churn import is_finished
from sandbox.kubectl import Object

from .objects import qualified
from .space import MAIN, Space, by_flavor, condition_of

View = dict[str, str]
CHARGED, NOTHING = "CPUs charged", "none"


def runs_on(flavor: str) -> str:
    return f"runs on {flavor}"


def shown_as(phase: str) -> str:
    return f"gated, shown as {phase}"


RUNS, WAITS, UNPLACED = runs_on(MAIN), "waits", "released, on no node"
SUCCEEDED, FAILED, STOPPING = "succeeded", "failed", "stopping"
# Deleted and stopped, although a finalizer may keep the object.
GONE = "gone"


def state_of(space: Space, pod: Object) -> str:
    node, phase = pod["spec"].get("nodeName"), pod["status"]["phase"]
    if "deletionTimestamp" in pod["metadata"]:
        return STOPPING if node and not is_finished(pod) else GONE
    if pod["spec"].get("schedulingGates"):
        return WAITS if phase == "Pending" else shown_as(phase)
    if is_finished(pod):
        return str(phase.lower())
    if not node:
        return UNPLACED
    return runs_on(space.pools.get(node, node)) if phase == "Running" else "starting"


def pod_states(space: Space) -> View:
    """Pods with generated names go under their owner's, and those that are gone are left out."""
    states = defaultdict(list)
    for name, pod in space.all("pods").items():
        if (state := state_of(space, pod)) != GONE:
            states[pod["metadata"].get("generateName", name).rstrip("-")].append(state)
    return {name: " + ".join(sorted(found)) for name, found in states.items()}


def _charges(cpus: int | dict[str, int]) -> str:
    parts = [f"{count} in {flavor}" for flavor, count in sorted(by_flavor(cpus).items()) if count]
    return ", ".join(parts) or NOTHING


@dataclass
class Fact:
    title: str
    read: Callable[[Space], object]
    expected: object


@dataclass
class Outcome:
    """A key of `pods` may hold several names. Any pod that is not named must be gone."""

    pods: dict[str, str]
    cpus: int | dict[str, int] | None = None
    facts: list[Fact] = field(default_factory=list)

    def expected(self) -> View:
        view = {f"pod {it}": state for names, state in self.pods.items() for it in names.split()}
        if self.cpus is not None:
            view[CHARGED] = _charges(self.cpus)
        return view | {it.title: _text(it.expected) for it in self.facts}


def look(space: Space, expected: View, facts: list[Fact]) -> View:
    view = {key: GONE for key in expected if key.startswith("pod ")}
    view |= {f"pod {name}": state for name, state in pod_states(space).items()}
    view[CHARGED] = _charges(space.charges())
    return view | {it.title: _text(it.read(space)).replace(space.own(""), "") for it in facts}


def _text(value: object) -> str:
    return NOTHING if value is None else str(value)


def dig(found: Any, *path: str) -> Any:
    for key in path:
        found = (found or {}).get(key)
    return found


# Facts about a pod


def _of_pod(pod: str, title: str, read: Callable[[Object], object], expected: object) -> Fact:
    """No expectation is met by a pod that is missing."""

    def if_there(space: Space) -> object:
        return read(found) if (found := space.pod(pod)) else "no pod"

    return Fact(f"{pod}: {title}", if_there, expected)


def pod_label(pod: str, key: str, expected: object) -> Fact:
    path = "metadata", "labels", qualified(key)
    return _of_pod(pod, f"label {key}", lambda it: dig(it, *path), expected)


def pod_annotation(pod: str, key: str, expected: object) -> Fact:
    path = "metadata", "annotations", qualified(key)
    return _of_pod(pod, f"annotation {key}", lambda it: dig(it, *path), expected)


def gates(pod: str, expected: str) -> Fact:
    def read(found: Object) -> str:
        return " ".join(it["name"] for it in found["spec"].get("schedulingGates", []))

    return _of_pod(pod, "gates", read, expected)


def stop_reason(pod: str, expected: str) -> Fact:
    def read(found: Object) -> object:
        return condition_of(found, "TerminationTarget").get("reason")

    return _of_pod(pod, "TerminationTarget", read, expected)


def is_listed(pod: str, expected: bool) -> Fact:
    return Fact(f"{pod}: is listed", lambda space: bool(space.pod(pod)), expected)


def nodes(pods: str, expected: str) -> Fact:
    """In the order of the nodes' names, whichever pod is on which."""

    def read(space: Space) -> str:
        found = (dig(space.pod(it), "spec", "nodeName") or NOTHING for it in pods.split())
        return " ".join(sorted(found))

    return Fact(f"{pods}: nodes", read, expected)


# Facts about a pod's Workload


def of_workload(pod: str, title: str, read: Callable[[Object], object], expected: object) -> Fact:
    """No expectation is met by a Workload that is missing."""

    def if_there(space: Space) -> object:
        return read(found) if (found := space.workload(pod)) else "no Workload"

    return Fact(f"{pod}'s Workload: {title}", if_there, expected)


def is_queued(pod: str, expected: bool = True) -> Fact:
    return Fact(f"{pod}: has a Workload", lambda space: bool(space.workload(pod)), expected)


def workload_spec(pod: str, key: str, expected: object) -> Fact:
    return of_workload(pod, key, lambda it: it["spec"].get(key), expected)


def time_limit_is(pod: str, seconds: int) -> Fact:
    return workload_spec(pod, "maximumExecutionTimeSeconds", seconds)


def workload_label(pod: str, key: str, expected: object) -> Fact:
    path = "metadata", "labels", qualified(key)
    return of_workload(pod, f"label {key}", lambda it: dig(it, *path), expected)


def workload_annotation(pod: str, key: str, expected: object) -> Fact:
    path = "metadata", "annotations", qualified(key)
    return of_workload(pod, f"annotation {key}", lambda it: dig(it, *path), expected)


def verdict(workload: Object, kind: str) -> str | None:
    found = condition_of(workload, kind)
    return f"{found['status']} {found['reason']}" if found else None


def condition(pod: str, kind: str, expected: str | None) -> Fact:
    """Its status and its reason."""
    return of_workload(pod, kind, lambda it: verdict(it, kind), expected)


def starting(pod: str) -> tuple[Fact, Fact]:
    """PodsReady before the pods are ready: as Kueue sets it, and as Tollgate leaves it."""
    return condition(pod, "PodsReady", "False WaitForStart"), condition(pod, "PodsReady", None)


def finished(pod: str, reason: str | None) -> Fact:
    return condition(pod, "Finished", reason and f"True {reason}")


def pod_sets(pod: str, expected: list[int]) -> Fact:
    def read(found: Object) -> list[int]:
        return sorted(it["count"] for it in found["spec"]["podSets"])

    return of_workload(pod, "pod set sizes", read, expected)


def ranks(pod: str, expected: str) -> Fact:
    def read(workload: Object) -> str:
        name = dig(workload, "spec", "priorityClassRef", "name")
        return f"{name or 'no class'} {dig(workload, 'spec', 'priority')}"

    return of_workload(pod, "priority", read, expected)


def workload_count(expected: int) -> Fact:
    return Fact("Workloads", lambda space: len(space.all("workloads")), expected)
