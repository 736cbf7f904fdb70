"""One seeded scenario: its queues, its steps, and what Kueue answered to each."""

import random
from datetime import datetime, timezone
from typing import ClassVar

from chaos.client import Client
from sandbox.kubectl import Kubectl, Object

from .queues import Groups, cluster_queue

VERSION = "kueue.x-k8s.io/v1beta2"
WORKLOADS = f"/apis/{VERSION}/namespaces/default/workloads"
FLAVORS = ["a", "b", "c", "gpu-a", "gpu-b"]
GPU = "example.com/gpu"
STEPS = 30


class Scenario:
    """A family is a subclass. All its choices must come from `dice`, and so from the seed."""

    # The family's seeds are those from 0 up to this.
    count: ClassVar[int] = 60

    def __init__(self, seed: int, place: int) -> None:
        """`place` makes its names unique among the scenarios that run at once."""
        self.seed, self.place, self.dice = seed, place, random.Random(seed)
        self.groups: Groups = []
        self.queues: list[Object] = []
        self.cohorts: dict[str, Object] = {}
        self.steps: list[Object] = []
        self.holders: set[int] = set()
        self.evicted: set[int] = set()
        self.set_up()

    @staticmethod
    def configuration(seed: int) -> Object:
        """Top-level settings of Kueue's. Only scenarios with equal settings share a cluster."""
        return {}

    def set_up(self) -> None:
        self.groups = self.resource_groups()
        count = self.dice.randint(2, 4)
        self.queues = [cluster_queue(self.dice, self.groups) for _ in range(count)]

    def resource_groups(self) -> Groups:
        dice = self.dice
        resources = dice.choice([["cpu"], ["cpu", "memory"]])
        groups = [(resources, FLAVORS[: dice.choice([1, 1, 2, 2, 3])])]
        return groups + ([([GPU], FLAVORS[3:])] if dice.random() < 0.2 else [])

    def name(self, part: int | str) -> str:
        return f"s{self.place}-{part}"

    @classmethod
    def prepare(cls, kubectl: Kubectl, scenarios: list["Scenario"]) -> None:
        """Creates what must be there before the queues."""
        for name in FLAVORS:
            labels = {"gpu" if name.startswith("gpu") else "tier": name}
            kubectl.apply(manifest("ResourceFlavor", name, {"nodeLabels": labels}))

    def local_queues(self) -> list[Object]:
        """Their specs, with the number of the ClusterQueue. A submission gives an index of this."""
        return [{"clusterQueue": number} for number in range(len(self.queues))]

    def active_queues(self) -> list[str]:
        """The LocalQueues that must be active before the first step."""
        return [self.name(number) for number in range(len(self.local_queues()))]

    def objects(self) -> list[Object]:
        def own(kind: str, name: int | str, spec: Object) -> Object:
            links = ("parentName", "cohortName", "clusterQueue")
            renamed = {it: self.name(spec[it]) for it in links if it in spec}
            return manifest(kind, self.name(name), spec | renamed)

        everyone: Object = {"namespaceSelector": {}}
        return [
            *(own("Cohort", name, spec) for name, spec in self.cohorts.items()),
            *(own("ClusterQueue", n, spec | everyone) for n, spec in enumerate(self.queues)),
            *(own("LocalQueue", n, spec) for n, spec in enumerate(self.local_queues())),
        ]

    def pod_set(self) -> Object:
        dice, (resources, flavors) = self.dice, self.groups[0]
        requests = {it: dice.choice([1, 1, 2, 2, 3, 4]) for it in resources}
        if len(self.groups) > 1 and dice.random() < 0.5:
            requests[GPU] = dice.randint(1, 2)
        pod_set = {"count": dice.choice([1, 1, 1, 1, 2]), "requests": requests}
        is_choosy = len(flavors) > 1 and dice.random() < 0.15
        return pod_set | ({"tier": dice.choice(flavors)} if is_choosy else {})

    def submission(self) -> Object:
        dice = self.dice
        return {
            "queue": dice.randrange(len(self.local_queues())),
            "priority": dice.randint(0, 3),
            "sets": [self.pod_set() for _ in range(2 if dice.random() < 0.1 else 1)],
        }

    def wire_pod_set(self, index: int, wanted: Object) -> Object:
        """What `pod_set` has chosen, as Kueue takes it."""
        return pod_set(index, wanted)

    def plan(self) -> None:
        """A step submits one Workload or ends one. A Workload's number is that of its step."""
        dice = self.dice
        leaving = self.evicted if self.evicted and dice.random() < 0.6 else set()
        leaving = leaving or (self.holders if dice.random() < 0.2 else set())
        if leaving:
            number = dice.choice(sorted(leaving))
            self.holders.discard(number)
            self.evicted.discard(number)
            self.steps.append({"end": number})
        else:
            self.steps.append({"submit": self.submission()})

    def act(self, client: Client) -> None:
        step = self.steps[-1]
        if "end" in step:
            client.require("DELETE", f"{WORKLOADS}/{self.name(step['end'])}")
            return
        wanted, name = step["submit"], self.name(len(self.steps) - 1)
        spec = {
            "queueName": self.name(wanted["queue"]),
            "priority": wanted["priority"],
            "podSets": [self.wire_pod_set(*it) for it in enumerate(wanted["sets"])],
        }
        client.require("POST", WORKLOADS, manifest("Workload", name, spec))

    def observe(self, client: Client, workloads: dict[str, Object]) -> None:
        step = self.steps[-1]
        for number in range(len(self.steps)):
            workload = workloads.get(self.name(number), {})
            if assignments(workload) and number not in self.holders:
                self.holders.add(number)
                for key, value in self.observations(assignments(workload)).items():
                    step.setdefault(key, {})[number] = value
                backdate(client, workload, len(self.steps) * STEPS + number)
            if is_evicted(workload) and number not in self.evicted:
                self.evicted.add(number)
                step.setdefault("preempted", []).append(number)

    def observations(self, assigned: list[Object]) -> Object:
        """What is recorded of an admission, given its `podSetAssignments`."""
        return {"admitted": [sorted(set(it.get("flavors", {}).values())) for it in assigned]}

    def history(self) -> Object:
        """Its line in the family's answers."""
        optional = {"configuration": self.configuration(self.seed), "cohorts": self.cohorts}
        given = {key: value for key, value in optional.items() if value}
        return {"seed": self.seed, **given, "queues": self.queues, "steps": self.steps}


def manifest(kind: str, name: str, spec: Object) -> Object:
    return {"apiVersion": VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def pod_set(index: int, wanted: Object) -> Object:
    container = {"name": "main", "resources": {"requests": wanted["requests"]}}
    selector = {"tier": wanted["tier"]} if "tier" in wanted else {}
    spec = {"containers": [container], "nodeSelector": selector}
    return {"name": f"set-{index}", "count": wanted["count"], "template": {"spec": spec}}


def assignments(workload: Object) -> list[Object]:
    return list(workload.get("status", {}).get("admission", {}).get("podSetAssignments", []))


def is_evicted(workload: Object) -> bool:
    conditions = workload.get("status", {}).get("conditions", [])
    return any(it["type"] == "Evicted" and it["status"] == "True" for it in conditions)


def backdate(client: Client, workload: Object, second: int) -> None:
    """Among victims admitted in the same second, Kueue goes by their random UIDs."""
    conditions = workload["status"]["conditions"]
    index = [it["type"] for it in conditions].index("QuotaReserved")
    stamp = datetime.fromtimestamp(10**9 + second, timezone.utc).isoformat()
    path = f"/status/conditions/{index}/lastTransitionTime"
    change = [{"op": "replace", "path": path, "value": stamp}]
    client.require("PATCH", f"{WORKLOADS}/{workload['metadata']['name']}/status", change)
