"""One side's run of a scenario: what it does to pods, and the checkpoints that it must reach."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from benchmark.load import pods, workloads
from sandbox import SandboxError
from sandbox.kubectl import Object
from sandbox.processes import slowdown

from . import kubelet, objects
from .cluster import Cluster
from .objects import label, merged, spec
from .space import DEADLINE_SECONDS, POLL_SECONDS, QUEUE, Space
from .view import CHARGED, Fact, Outcome, View, look

KUEUE, TOLLGATE = SIDES = ("kueue", "tollgate")
# Longer than the second for which Kueue batches a ClusterQueue's status.
HOLD_SECONDS = 1.5


@dataclass
class Stage:
    cluster: Cluster
    image: str
    # MultiKueue's, if a scenario needs it.
    worker: Cluster | None


@dataclass
class Difference:
    """What Tollgate shows in place of parts of Kueue's outcome. docs/kueue.md lists each id."""

    id: str
    outcome: Outcome


def differs(
    id: str, pods: dict[str, str], *facts: Fact, cpus: int | dict[str, int] | None = None
) -> Difference:
    return Difference(id, Outcome(pods, cpus, list(facts)))


@dataclass
class Mismatch:
    checkpoint: str
    of_kueue: View
    expected: View
    seen: View
    difference: str | None


class Diverged(Exception):
    """The pods or the charges are not as the next step needs them."""


class Run(Space):
    def __init__(self, stage: Stage, scenario: str, side: str) -> None:
        super().__init__(stage.cluster, f"{side[0]}-{scenario}")
        self.stage, self.side = stage, side
        self.spaces: list[Space] = [self]
        self.checkpoints: list[str] = []
        self.mismatches: list[Mismatch] = []
        self.differences: set[str] = set()

    # Pods. Where `names` is asked for, several may be given, separated by spaces.

    def in_queue(self, name: str | None) -> Object:
        return label("queue-name" if self.side == KUEUE else objects.QUEUE_LABEL, name)

    def template(self, *traits: Object, cpu: int = 1, gates: tuple[str, ...] = ()) -> Object:
        """Kueue's webhook adds its own gate."""
        names = (*gates, objects.GATE) if self.side == TOLLGATE else gates
        held = spec(schedulingGates=[{"name": it} for it in names] or None)
        plain = objects.pod(self.namespace, self.stage.image, cpu)
        return merged(plain, held, self.in_queue(QUEUE), *traits)

    def submit(
        self, names: str, *traits: Object, cpu: int = 1, gates: tuple[str, ...] = ()
    ) -> None:
        for name in names.split():
            manifest = self.template({"metadata": {"name": name}}, *traits, cpu=cpu, gates=gates)
            self.call("POST", pods(self.namespace), manifest)

    def edit(self, names: str, *patches: Object) -> None:
        for name in names.split():
            for patch in patches:
                self.call("PATCH", f"{pods(self.namespace)}/{name}", patch)

    def delete(self, names: str) -> None:
        for name in names.split():
            self.call("DELETE", f"{pods(self.namespace)}/{name}")

    def report(
        self, names: str, phase: str, *, ready: bool = False, on: Space | None = None
    ) -> None:
        """Speaks for the pods' kubelet."""
        for name in names.split():
            path, status = f"{pods(self.namespace)}/{name}/status", kubelet.status(phase, ready)
            (on or self).cluster.api.client.require("PATCH", path, {"status": status})

    def refuses(self, what: str, action: Callable[[], None]) -> Fact:
        """Tries it now. Only a refusal by a webhook or a policy counts as one."""
        try:
            action()
            answer = "accepted"
        except SandboxError as error:
            if "denied" not in str(error):
                raise
            answer = "refused"
        return Fact(what, lambda _: answer, "refused")

    # Workloads, each named by a pod that owns it

    def _workload_path(self, pod: str) -> str:
        found = self.wait(f"{pod}'s Workload", lambda: self.workload(pod))
        return f"{workloads(self.namespace)}/{found['metadata']['name']}"

    def edit_workload(self, pod: str, patch: Object) -> None:
        self.call("PATCH", self._workload_path(pod), patch)

    def delete_workload(self, pod: str) -> None:
        self.call("DELETE", self._workload_path(pod))

    def answer_check(self, pod: str, check: str, state: str, **update: object) -> None:
        """`update` is asked of every pod set."""
        workload = self.cluster.api.get(path := self._workload_path(pod))
        index = [it["name"] for it in workload["status"]["admissionChecks"]].index(check)
        answer: Object = {"name": check, "state": state, "message": ""}
        answer["lastTransitionTime"] = objects.now()
        if update:
            sets = workload["spec"]["podSets"]
            answer["podSetUpdates"] = [{"name": it["name"], **update} for it in sets]
        patch = {"op": "replace", "path": f"/status/admissionChecks/{index}", "value": answer}
        self.cluster.api.client.require("PATCH", f"{path}/status", [patch])

    # Checkpoints

    def expect(
        self,
        checkpoint: str,
        pods: dict[str, str],
        *facts: Fact,
        cpus: int | dict[str, int],
        but: Difference | None = None,
        after: float = 0,
        hold: float = HOLD_SECONDS,
    ) -> None:
        """Waits until this is seen for `hold` seconds on end. It may take `after` more to come."""
        expected = of_kueue = Outcome(pods, cpus, list(facts)).expected()
        if but and of_kueue | but.outcome.expected() == of_kueue:
            raise SandboxError(f"{but.id} declares no other outcome than Kueue's")
        difference = but if self.side == TOLLGATE else None
        if difference:
            expected = of_kueue | difference.outcome.expected()
        self.checkpoints.append(checkpoint)
        seen = self._watch_for(expected, list(facts), after, hold)
        if seen == expected:
            self.differences |= {difference.id} if difference else set()
            return
        known = difference.id if difference else None
        self.mismatches.append(Mismatch(checkpoint, of_kueue, expected, seen, known))
        for space in self.spaces:
            space.save()
        essentials = (key for key in seen if key == CHARGED or key.startswith("pod "))
        if any(seen[key] != expected.get(key) for key in essentials):
            raise Diverged

    def _watch_for(self, expected: View, facts: list[Fact], after: float, hold: float) -> View:
        """Returns `expected` once it has held, or else what is there at the deadline.

        Both waits grow with the machine's load, as a slow controller is slow to do wrong too.
        """
        start = since = time.monotonic()
        stretch = 1.0
        while True:
            seen, now = look(self, expected, facts), time.monotonic()
            stretch = max(stretch, slowdown())
            if seen != expected:
                since = now
                if now - start > after + DEADLINE_SECONDS * stretch:
                    return seen
            elif not hold or now - since >= hold + HOLD_SECONDS * (stretch - 1):
                return seen
            time.sleep(POLL_SECONDS)
