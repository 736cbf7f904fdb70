#!/usr/bin/env python3
"""Steps seeded scenarios through real Kueue, and records its answers for the unit tests."""

import argparse
import json
import random
import time
from dataclasses import dataclass, field
from datetime import datetime, timezone

from chaos.client import Client
from sandbox import CACHE, ROOT, SandboxError, control_plane
from sandbox.kubectl import Object
from sandbox.kueue import Kueue
from sandbox.processes import Servers, run_script

VERSION = "kueue.x-k8s.io/v1beta2"
API = f"/apis/{VERSION}"
WORKLOADS = f"{API}/namespaces/default/workloads"
FLAVORS = ["a", "b", "c", "gpu-a", "gpu-b"]
GPU = "example.com/gpu"
ANSWERS = ROOT / "tests/data/kueue-answers.jsonl"
SCENARIOS = 240
REPEATS = 8
STEPS = 30
AT_ONCE = 60
# Kueue wakes parked Workloads a second after quota is freed, and then takes one of each queue in
# a cycle. A step is over when nothing has changed for this long.
QUIET_SECONDS = 4


def resource_group(
    dice: random.Random, names: list[str], flavors: list[str], lends: bool
) -> Object:
    def quota(name: str) -> Object:
        nominal = dice.choice([0, 1, 2, 2, 3, 4, 4, 6])
        quota: Object = {"name": name, "nominalQuota": nominal}
        if lends and dice.random() < 0.25:
            quota["borrowingLimit"] = dice.randint(0, 4)
        if lends and dice.random() < 0.25:
            quota["lendingLimit"] = dice.randint(0, nominal)
        return quota

    each = [{"name": it, "resources": [quota(name) for name in names]} for it in flavors]
    return {"coveredResources": names, "flavors": each}


def cluster_queue(dice: random.Random, groups: list[tuple[list[str], list[str]]]) -> Object:
    in_cohort = dice.random() < 0.9
    preemption: Object = {
        "withinClusterQueue": dice.choice(
            ["Never", "LowerPriority", "LowerPriority", "LowerOrNewerEqualPriority"]
        ),
        "reclaimWithinCohort": dice.choice(["Never", "LowerPriority", "Any", "Any"]),
    }
    if preemption["reclaimWithinCohort"] != "Never" and dice.random() < 0.4:
        preemption["borrowWithinCohort"] = {"policy": "LowerPriority"}
        if dice.random() < 0.5:
            preemption["borrowWithinCohort"]["maxPriorityThreshold"] = dice.randint(0, 2)
    fungibility = {
        "whenCanBorrow": dice.choice(["MayStopSearch", "TryNextFlavor"]),
        "whenCanPreempt": dice.choice(["MayStopSearch", "TryNextFlavor"]),
    }
    if "MayStopSearch" not in fungibility.values():
        fungibility["preference"] = dice.choice(
            ["BorrowingOverPreemption", "PreemptionOverBorrowing"]
        )
    spec = {
        "queueingStrategy": "StrictFIFO" if dice.random() < 0.2 else "BestEffortFIFO",
        "preemption": preemption,
        "flavorFungibility": fungibility,
        "resourceGroups": [
            resource_group(dice, names, dice.sample(flavors, len(flavors)), in_cohort)
            for names, flavors in groups
        ],
    }
    return spec | ({"cohortName": "all"} if in_cohort else {})


@dataclass
class Scenario:
    seed: int
    # Makes its names unique among those that run at once.
    place: int
    steps: list[Object] = field(default_factory=list)
    holders: set[int] = field(default_factory=set)
    evicted: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.dice = dice = random.Random(self.seed)
        self.groups = [
            (dice.choice([["cpu"], ["cpu", "memory"]]), FLAVORS[: dice.choice([1, 1, 2, 2, 3])])
        ]
        if dice.random() < 0.2:
            self.groups.append(([GPU], FLAVORS[3:]))
        self.queues = [cluster_queue(dice, self.groups) for _ in range(dice.randint(2, 4))]

    def name(self, number: int) -> str:
        return f"s{self.place}-{number}"

    def objects(self) -> list[Object]:
        found = []
        for number, queue in enumerate(self.queues):
            name = self.name(number)
            spec: Object = queue | {"namespaceSelector": {}}
            spec |= {"cohortName": f"s{self.place}"} if "cohortName" in queue else {}
            found.append(manifest("ClusterQueue", name, spec))
            found.append(manifest("LocalQueue", name, {"clusterQueue": name}))
        return found

    def pod_set(self) -> Object:
        dice, (resources, flavors) = self.dice, self.groups[0]
        requests = {it: dice.choice([1, 1, 2, 2, 3, 4]) for it in resources}
        if len(self.groups) > 1 and dice.random() < 0.5:
            requests[GPU] = dice.randint(1, 2)
        pod_set = {"count": dice.choice([1, 1, 1, 1, 2]), "requests": requests}
        is_choosy = len(flavors) > 1 and dice.random() < 0.15
        return pod_set | ({"tier": dice.choice(flavors)} if is_choosy else {})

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
            return
        wanted: Object = {
            "queue": dice.randrange(len(self.queues)),
            "priority": dice.randint(0, 3),
            "sets": [self.pod_set() for _ in range(2 if dice.random() < 0.1 else 1)],
        }
        self.steps.append({"submit": wanted})

    def act(self, client: Client) -> None:
        step = self.steps[-1]
        if "end" in step:
            must(client.send("DELETE", f"{WORKLOADS}/{self.name(step['end'])}"))
            return
        wanted, name = step["submit"], self.name(len(self.steps) - 1)
        spec = {
            "queueName": self.name(wanted["queue"]),
            "priority": wanted["priority"],
            "podSets": [wire_pod_set(*it) for it in enumerate(wanted["sets"])],
        }
        must(client.send("POST", WORKLOADS, manifest("Workload", name, spec)))

    def observe(self, client: Client, workloads: dict[str, Object]) -> None:
        step = self.steps[-1]
        for number in range(len(self.steps)):
            workload = workloads.get(self.name(number), {})
            flavors, is_evicted = standing(workload)
            if flavors and number not in self.holders:
                self.holders.add(number)
                step.setdefault("admitted", {})[number] = flavors
                backdate(client, workload, len(self.steps) * STEPS + number)
            if is_evicted and number not in self.evicted:
                self.evicted.add(number)
                step.setdefault("preempted", []).append(number)


def manifest(kind: str, name: str, spec: Object) -> Object:
    return {"apiVersion": VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def wire_pod_set(index: int, wanted: Object) -> Object:
    container = {"name": "main", "resources": {"requests": wanted["requests"]}}
    selector = {"tier": wanted["tier"]} if "tier" in wanted else {}
    spec = {"containers": [container], "nodeSelector": selector}
    return {"name": f"set-{index}", "count": wanted["count"], "template": {"spec": spec}}


def must(answer: Object | None) -> Object:
    if answer is None:
        raise SandboxError("the API server refused a request")
    return answer


def standing(workload: Object) -> tuple[list[list[str]], bool]:
    """The flavors of each pod set, and whether it has been evicted."""
    status = workload.get("status", {})
    sets = status.get("admission", {}).get("podSetAssignments", [])
    holding = {it["type"] for it in status.get("conditions", []) if it["status"] == "True"}
    return [sorted(set(it["flavors"].values())) for it in sets], "Evicted" in holding


def backdate(client: Client, workload: Object, second: int) -> None:
    """Among victims admitted in the same second, Kueue goes by their random UIDs."""
    conditions = workload["status"]["conditions"]
    index = [it["type"] for it in conditions].index("QuotaReserved")
    stamp = datetime.fromtimestamp(10**9 + second, timezone.utc).isoformat()
    path = f"/status/conditions/{index}/lastTransitionTime"
    change = [{"op": "replace", "path": path, "value": stamp}]
    must(client.send("PATCH", f"{WORKLOADS}/{workload['metadata']['name']}/status", change))


def at_rest(client: Client) -> dict[str, Object]:
    seen, since = None, time.monotonic()
    for _ in range(120):
        time.sleep(1)
        asked = time.monotonic()
        items = must(client.send("GET", WORKLOADS))["items"]
        now = [(standing(it), "status" in it) for it in items]
        if now != seen:
            seen, since = now, time.monotonic()
        elif asked > since + QUIET_SECONDS - 1:
            return {it["metadata"]["name"]: it for it in items}
    raise SandboxError("Kueue did not come to rest")


def record(kueue: Kueue, seeds: list[int]) -> list[Scenario]:
    servers = Servers(CACHE / "fidelity")
    scenarios = [Scenario(seed, place) for place, seed in enumerate(seeds)]
    try:
        servers.reset()
        kubectl = control_plane.start_api(servers, control_plane.NEWEST)
        kueue.start(servers, kubectl)
        for name in FLAVORS:
            labels = {"gpu" if name.startswith("gpu") else "tier": name}
            kubectl.apply(manifest("ResourceFlavor", name, {"nodeLabels": labels}))
        kubectl.apply(*(it for scenario in scenarios for it in scenario.objects()))

        def is_active() -> bool:
            queues = kubectl.json("get", "localqueues")["items"]
            return all("True" in json.dumps(it.get("status")) for it in queues)

        servers.wait_for("the queues", is_active)
        client = Client(kubectl.kubeconfig)
        at_rest(client)
        for _ in range(STEPS):
            for scenario in scenarios:
                scenario.plan()
            # Arrivals elsewhere would keep Kueue busy through the second that follows an end.
            for kind, pause in (("end", 1.5), ("submit", 0)):
                for scenario in (it for it in scenarios if kind in it.steps[-1]):
                    scenario.act(client)
                time.sleep(pause)
            workloads = at_rest(client)
            for scenario in scenarios:
                scenario.observe(client, workloads)
    finally:
        servers.stop_all()
    return scenarios


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--again", type=int, nargs="+", metavar="SEED", help=f"add {REPEATS} more runs of each"
    )
    options = parser.parse_args()
    kueue = Kueue.from_environment()
    if not kueue:
        raise SandboxError("set KUEUE_BINARY and KUEUE_SOURCE")
    seeds, lines = options.again * REPEATS if options.again else list(range(SCENARIOS)), []
    for start in range(0, len(seeds), AT_ONCE):
        for it in record(kueue, seeds[start : start + AT_ONCE]):
            answer = {"seed": it.seed, "queues": it.queues, "steps": it.steps}
            lines.append(json.dumps(answer, separators=(",", ":")) + "\n")
        print(f"Recorded {len(lines)} of {len(seeds)}", flush=True)
    with ANSWERS.open("a" if options.again else "w") as answers:
        answers.writelines(lines)
    return 0


if __name__ == "__main__":
    run_script(main)
