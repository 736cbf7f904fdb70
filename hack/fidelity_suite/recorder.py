"""Steps many scenarios at once through one real Kueue."""

import itertools
import socket
import time

from chaos.client import Client
from sandbox import CACHE, SandboxError, control_plane
from sandbox.kubectl import Object
from sandbox.kueue import Kueue
from sandbox.processes import Servers

from .scenario import STEPS, WORKLOADS, Scenario, assignments, is_evicted, manifest, pod_set

PROBE = "probe"
# No family transforms or excludes this.
PROBED = "memory"
# Kueue wakes parked Workloads a second after it has seen quota freed.
REQUEUE_SECONDS = 1.3
# A cycle takes one Workload of each queue, and may only set it aside, which shows nowhere.
QUIET_CYCLES = 12
PATIENCE_SECONDS = 600


class Progress:
    """Tells when Kueue is at rest by its own progress, so that a busy machine only costs time.

    Kueue sees events in order, and admits one Workload of a queue in each cycle. So once it has
    admitted N probes, it has seen all that came before them, and has run N cycles since.
    """

    def __init__(self, client: Client) -> None:
        self.workloads: dict[str, Object] = {}
        self._client, self._events = client, client.watch(WORKLOADS)
        self._numbers, self._changes = itertools.count(), 0

    @staticmethod
    def objects() -> list[Object]:
        quota = [{"name": PROBE, "resources": [{"name": PROBED, "nominalQuota": 1000}]}]
        groups = [{"coveredResources": [PROBED], "flavors": quota}]
        return [
            manifest("ResourceFlavor", PROBE, {}),
            manifest("ClusterQueue", PROBE, {"namespaceSelector": {}, "resourceGroups": groups}),
            manifest("LocalQueue", PROBE, {"clusterQueue": PROBE}),
        ]

    def await_cycles(self, count: int) -> None:
        names = [f"{PROBE}-{next(self._numbers)}" for _ in range(count)]
        spec = {"queueName": PROBE, "podSets": [pod_set(0, {"count": 1, "requests": {PROBED: 1}})]}
        for name in names:
            self._client.require("POST", WORKLOADS, manifest("Workload", name, spec))
        while not all(assignments(self.workloads.get(it, {})) for it in names):
            self._note(next(self._events))
        for name in names:
            self._client.require("DELETE", f"{WORKLOADS}/{name}")

    def _note(self, event: Object) -> None:
        if event["type"] == "LISTED":
            return
        new, name = event["object"], event["object"]["metadata"]["name"]
        old = self.workloads.pop(name, {})
        if event["type"] != "DELETED":
            self.workloads[name] = new
        is_same = assignments(old) == assignments(new) and is_evicted(old) == is_evicted(new)
        self._changes += not is_same and not name.startswith(PROBE)

    def await_rest(self) -> None:
        self.await_cycles(1)
        for _ in range(100):
            before = self._changes
            time.sleep(REQUEUE_SECONDS)
            self.await_cycles(QUIET_CYCLES)
            if self._changes == before:
                return
        raise SandboxError("Kueue did not come to rest")


def record(kueue: Kueue, family: type[Scenario], seeds: list[int]) -> list[Scenario]:
    """The seeds must share one configuration."""
    servers = Servers(CACHE / f"fidelity-{family.__name__.lower()}")
    scenarios = [family(seed, place) for place, seed in enumerate(seeds)]
    socket.setdefaulttimeout(PATIENCE_SECONDS)
    try:
        servers.reset()
        kubectl = control_plane.start_api(servers, control_plane.NEWEST)
        kueue.start(servers, kubectl, family.configuration(seeds[0]))
        family.prepare(kubectl, scenarios)
        objects = [*Progress.objects(), *(it for each in scenarios for it in each.objects())]
        for start in range(0, len(objects), 200):
            kubectl.apply(*objects[start : start + 200])
        awaited = {PROBE, *(it for each in scenarios for it in each.active_queues())}

        def are_active() -> bool:
            queues = kubectl.json("get", "localqueues")["items"]
            return awaited <= {it["metadata"]["name"] for it in queues if is_active(it)}

        servers.wait_for("the queues", are_active, PATIENCE_SECONDS, interval=2)
        play(Client(kubectl.kubeconfig), scenarios)
        servers.check()
    finally:
        servers.stop_all()
    return scenarios


def is_active(queue: Object) -> bool:
    return any(it["status"] == "True" for it in queue.get("status", {}).get("conditions", []))


def play(client: Client, scenarios: list[Scenario]) -> None:
    progress = Progress(client)
    progress.await_rest()
    for _ in range(STEPS):
        for scenario in scenarios:
            scenario.plan()
        # Arrivals elsewhere would keep Kueue busy through the second that follows an end.
        for scenario in (it for it in scenarios if "end" in it.steps[-1]):
            scenario.act(client)
        progress.await_cycles(1)
        time.sleep(REQUEUE_SECONDS)
        for scenario in (it for it in scenarios if "submit" in it.steps[-1]):
            scenario.act(client)
        progress.await_rest()
        for scenario in scenarios:
            scenario.observe(client, progress.workloads)
