"""Single pods that show how long others wait while one namespace is flooded."""

import itertools
import statistics
import time
from collections.abc import Callable

from sandbox.kubectl import Object

from . import objects
from .load import METADATA, Sightings, pods
from .stage import Stage

FLOODED, ELSEWHERE = "default", "elsewhere"
SAMPLES = 5
# For a quiet round and a busy one.
VICTIMS = 2 * SAMPLES


class Probes:
    """The victims and their preemptors are in the flooded namespace."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self._serials = stage, itertools.count()
        stage.kubectl("create", "namespace", ELSEWHERE)
        stage.kubectl("create", "priorityclass", "urgent", "--value=1000")
        stage.add_queue(ELSEWHERE, "roomy", 1000)
        stage.add_queue(FLOODED, "contested", VICTIMS)
        self.bindings = Sightings.of_bindings(stage.load)
        self.releases = Sightings.of_releases(stage.load, pods(ELSEWHERE))
        self.evictions = Sightings(
            stage.load, f"{pods(FLOODED)}?labelSelector=victim", _if_deleted, METADATA
        )
        for _ in range(VICTIMS):
            self.bindings.wait_for(self._create(FLOODED, queue="contested", victim=""))

    def _create(
        self, namespace: str, queue: str, image: str = "", priority: str = "", **labels: str
    ) -> str:
        name = f"probe-{next(self._serials)}"
        labels |= {"tollgate.dev/queue": queue} if queue else {}
        pod = objects.pod(name, image or self.stage.image, labels, is_gated=bool(queue))
        pod["spec"] |= {
            "priorityClassName": priority,
            "tolerations": [] if queue else [{"operator": "Exists"}],
        }
        self.stage.load.call("POST", pods(namespace), pod)
        return name

    def create_elsewhere(self, image: str = "") -> str:
        return self._create(ELSEWHERE, "roomy", image)

    def take_all(self) -> dict[str, float]:
        """The median of each kind, in seconds."""
        kinds: dict[str, Callable[[], float]] = {
            "A pod that is not queued, created to bound": lambda: self._until_bound(""),
            "Another namespace's pod, created to bound": lambda: self._until_bound("roomy"),
            "A preemption, preemptor created to victim deleted": self._until_evicted,
        }
        return {name: statistics.median(it() for _ in range(SAMPLES)) for name, it in kinds.items()}

    def _until_bound(self, queue: str) -> float:
        started = time.monotonic()
        return self.bindings.wait_for(self._create(ELSEWHERE, queue)) - started

    def _until_evicted(self) -> float:
        started, earlier = time.monotonic(), set(self.evictions.times)
        preemptor = self._create(FLOODED, "contested", priority="urgent")
        self.stage.servers.wait_for("a victim", lambda: self.evictions.times.keys() - earlier, 600)
        (victim,) = self.evictions.times.keys() - earlier
        self.stage.load.call("DELETE", f"{pods(FLOODED)}/{victim}", {"gracePeriodSeconds": 0})
        self.bindings.wait_for(preemptor)
        return self.evictions.times[victim] - started


def _if_deleted(pod: Object) -> str | None:
    return pod["metadata"]["name"] if "deletionTimestamp" in pod["metadata"] else None
