"""One run's share of a cluster: a namespace, with flavors, nodes and queues named after it."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from benchmark.load import pods, workloads
from sandbox import SandboxError
from sandbox.kubectl import Object
from sandbox.processes import slowdown

from . import objects
from .cluster import Cluster
from .objects import merged, of_kueue, spec

DEADLINE_SECONDS = 20
POLL_SECONDS = 0.2
MAIN, QUEUE = "main", "queue"
KUEUE_API = f"/apis/{objects.KUEUE}"
T = TypeVar("T")


class Space:
    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self.cluster, self.namespace, self.call = cluster, namespace, cluster.api.call
        self._flavors: set[str] = set()
        self._queues: list[str] = []
        # The flavor of each node.
        self.pools: dict[str, str] = {}

    def open(self, *parts: Object) -> None:
        manifest = merged({"metadata": {"name": self.namespace}}, *parts)
        self.call("POST", "/api/v1/namespaces", manifest)
        self.wait("a ServiceAccount", lambda: self.all("serviceaccounts"))

    def close(self) -> None:
        """Leaves nothing for a later round's settings to act on."""
        for path in (pods(self.namespace), workloads(self.namespace)):
            # The list may name an object that has gone meanwhile.
            with suppress(SandboxError):
                self.call("DELETE", f"{path}?gracePeriodSeconds=0")

    def own(self, name: str) -> str:
        """The full name of a cluster-scoped object."""
        return f"{self.namespace}-{name}"

    def wait(self, what: str, find: Callable[[], T | None]) -> T:
        start = time.monotonic()
        while not (found := find()):
            if time.monotonic() - start > DEADLINE_SECONDS * slowdown():
                raise SandboxError(f"timed out waiting for {what}")
            time.sleep(POLL_SECONDS)
        return found

    # Setting up

    def create(self, plural: str, manifest: Object) -> None:
        """Any cluster-scoped object of Kueue's."""
        self.call("POST", f"{KUEUE_API}/{plural}", manifest)

    def flavor(self, name: str, *parts: Object) -> None:
        self._flavors.add(name)
        labels = spec(nodeLabels={objects.POOL: self.own(name)})
        self.create("resourceflavors", of_kueue("ResourceFlavor", self.own(name), labels, *parts))

    def node(self, name: str, *parts: Object, flavor: str = MAIN, cpu: int = 64) -> None:
        self.pools[self.own(name)] = flavor
        labels = {objects.RUN: self.namespace, objects.POOL: self.own(flavor)}
        manifest = merged(objects.node(self.own(name), cpu, labels), *parts)
        self.call("POST", "/api/v1/nodes", manifest)
        # The API server has added the not-ready taint, and no controller is there to remove it.
        self.edit_node(name, spec(taints=manifest.get("spec", {}).get("taints")))

    def edit_node(self, name: str, patch: Object) -> None:
        part = "/status" if "status" in patch else ""
        self.call("PATCH", f"/api/v1/nodes/{self.own(name)}{part}", patch)

    def queue(self, cpus: int | dict[str, int], *parts: Object, name: str = QUEUE) -> None:
        """A ClusterQueue and its LocalQueue. A flavor that is new gets made, with one node."""
        quotas = by_flavor(cpus)
        for flavor in quotas.keys() - self._flavors:
            self.flavor(flavor)
            self.node(flavor, flavor=flavor)
        quota = objects.quota({self.own(flavor): count for flavor, count in quotas.items()})
        rules = spec(namespaceSelector={}, preemption={"withinClusterQueue": "LowerPriority"})
        self.create("clusterqueues", of_kueue("ClusterQueue", self.own(name), quota, rules, *parts))
        local = of_kueue("LocalQueue", name, spec(clusterQueue=self.own(name)))
        self.call("POST", f"{KUEUE_API}/namespaces/{self.namespace}/localqueues", local)
        self._queues.append(self.own(name))

        def is_active() -> bool:
            found = self.cluster.all("clusterqueues").get(self.own(name), {})
            return condition_of(found, "Active").get("status") == "True"

        self.wait(f"the queue {name} to be active", is_active)

    def edit_queue(self, patch: Object) -> None:
        self.call("PATCH", f"{KUEUE_API}/clusterqueues/{self.own(QUEUE)}", patch)

    def set_quota(self, cpus: int | dict[str, int]) -> None:
        self.edit_queue(objects.quota({self.own(it): n for it, n in by_flavor(cpus).items()}))

    def admission_check(self, name: str, /, controller: str = "", **parameters: str) -> str:
        """Without a controller of Kueue's, the scenario gives the answers."""
        refers = {"apiGroup": "kueue.x-k8s.io", **parameters} if parameters else None
        fields = spec(controllerName=controller or "example.com/by-hand", parameters=refers)
        self.create("admissionchecks", of_kueue("AdmissionCheck", self.own(name), fields))
        if not controller:
            active = {"status": {"conditions": [objects.true_condition("Active")]}}
            self.call("PATCH", f"{KUEUE_API}/admissionchecks/{self.own(name)}/status", active)
        return self.own(name)

    # Looking

    def all(self, kind: str) -> dict[str, Object]:
        return self.cluster.all(kind, self.namespace)

    def pod(self, name: str) -> Object:
        return self.all("pods").get(name, {})

    def workload(self, pod: str) -> Object:
        """The newest that the pod owns or has owned, or nothing."""
        owned = [it for it in self.all("workloads").values() if self.cluster.has_owned(pod, it)]
        return max(owned, key=lambda it: it["metadata"]["creationTimestamp"], default={})

    def charges(self) -> dict[str, int]:
        """The CPUs reserved in each flavor."""
        known = self.cluster.all("clusterqueues")
        return {
            flavor["name"].removeprefix(self.own("")): int(flavor["resources"][0]["total"])
            for name in self._queues
            for flavor in known[name]["status"].get("flavorsReservation", [])
        }

    def save(self) -> None:
        found = {kind: list(self.all(kind).values()) for kind in ("pods", "workloads")}
        file = self.cluster.servers.state / f"{self.namespace}.json"
        file.write_text(json.dumps(found, indent=1))


def by_flavor(cpus: int | dict[str, int]) -> dict[str, int]:
    return {MAIN: cpus} if isinstance(cpus, int) else cpus


def checks(*names: str) -> Object:
    """The part of a ClusterQueue that requires these admission checks."""
    return spec(admissionChecksStrategy={"admissionChecks": [{"name": it} for it in names]})


def condition_of(found: Object, kind: str) -> Object:
    conditions = found.get("status", {}).get("conditions", [])
    return next((it for it in conditions if it["type"] == kind), {})
