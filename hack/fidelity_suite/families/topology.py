"""Topology-aware flavors over a few nodes of each scenario's own. The domains are recorded too."""

import json

from sandbox.kubectl import Kubectl, Object

from ..queues import cluster_queue
from ..scenario import FLAVORS, Scenario, manifest, pod_set

HOSTNAME = "kubernetes.io/hostname"
LEVELS = [["block", "rack", HOSTNAME]] * 3 + [["rack", HOSTNAME], ["block", "rack"]]
# Quota must be ample enough for the nodes to run out first in many steps.
QUOTA_SCALE = 5
# The API server gives every new node this taint, and no controller runs here to lift it.
NOT_READY = {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoSchedule"}


class Topology(Scenario):
    def set_up(self) -> None:
        dice = self.dice
        flavors = FLAVORS[: dice.choice([1, 1, 2])]
        self.groups = [(dice.choice([["cpu"], ["cpu", "memory"]]), flavors)]
        self.levels = {it: dice.choice(LEVELS) for it in flavors}
        if len(flavors) > 1 and dice.random() < 0.3:
            self.levels[flavors[-1]] = []
        self.nodes = [
            self.node(it, number) for it in flavors for number in range(dice.randint(4, 8))
        ]
        self.queues = [self.queue() for _ in range(dice.randint(1, 3))]

    def node(self, flavor: str, number: int) -> Object:
        dice = self.dice
        block = f"b{dice.randrange(2)}"
        labels = {"tier": flavor, "block": block, "rack": f"{block}-r{dice.randrange(2)}"}
        room = {"cpu": dice.choice([2, 4, 4, 6]), "memory": dice.choice([4, 8])}
        room["pods"] = dice.choice([2, 110, 110, 110])
        return {"name": f"{flavor}{number}", "labels": labels, "allocatable": room}

    def queue(self) -> Object:
        spec = cluster_queue(self.dice, self.groups)
        spec["cohortName"] = "all"
        for flavor in spec["resourceGroups"][0]["flavors"]:
            for quota in flavor["resources"]:
                quota |= {key: it * QUOTA_SCALE for key, it in quota.items() if key != "name"}
        return spec

    @classmethod
    def prepare(cls, kubectl: Kubectl, scenarios: list[Scenario]) -> None:
        objects = [it for each in scenarios if isinstance(each, cls) for it in each.hardware()]
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        kubectl("create", "-f", "-", stdin=json.dumps(listed))

    def hardware(self) -> list[Object]:
        objects = []
        for node in self.nodes:
            name = self.name(node["name"])
            labels = node["labels"] | {HOSTNAME: name, "scenario": self.name("own")}
            ready = [{"type": "Ready", "status": "True"}]
            status = {"allocatable": node["allocatable"], "conditions": ready}
            metadata = {"name": name, "labels": labels}
            objects.append(
                {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}
            )
        for flavor, levels in self.levels.items():
            labels = {"tier": flavor, "scenario": self.name("own")}
            spec: Object = {"nodeLabels": labels, "tolerations": [NOT_READY]}
            if levels:
                spec["topologyName"] = self.name(flavor)
                each = [{"nodeLabel": it} for it in levels]
                objects.append(manifest("Topology", self.name(flavor), {"levels": each}))
            objects.append(manifest("ResourceFlavor", self.name(flavor), spec))
        return objects

    def objects(self) -> list[Object]:
        objects: list[Object] = json.loads(json.dumps(super().objects()))
        for group in (it for each in objects for it in each["spec"].get("resourceGroups", [])):
            for flavor in group["flavors"]:
                flavor["name"] = self.name(flavor["name"])
        return objects

    def pod_set(self) -> Object:
        dice = self.dice
        requests = {it: dice.choice([1, 1, 1, 2, 2, 3]) for it in self.groups[0][0]}
        level = dice.choice(["block", "rack", "rack", HOSTNAME])
        required, preferred = {"required": level}, {"preferred": level}
        topology = dice.choice(
            [required, required, preferred, preferred, {"unconstrained": True}, {}]
        )
        wanted = {"count": dice.choice([1, 1, 2, 2, 3, 4, 6]), "requests": requests}
        return wanted | ({"topology": topology} if topology else {})

    def wire_pod_set(self, index: int, wanted: Object) -> Object:
        request = {"topologyRequest": wanted["topology"]} if "topology" in wanted else {}
        return pod_set(index, wanted) | request

    def observations(self, assigned: list[Object]) -> Object:
        placed = [domains(it.get("topologyAssignment", {})) for it in assigned]
        text = json.dumps(super().observations(assigned) | {"placed": placed})
        return dict(json.loads(text.replace(self.name(""), "")))

    def history(self) -> Object:
        return super().history() | {"levels": self.levels, "nodes": self.nodes}


def domains(assignment: Object) -> dict[str, int]:
    """How many pods go to each domain, by its value at the lowest level."""
    counts = {}
    for part in assignment.get("slices", []):
        values, pods = part["valuesPerLevel"][-1], part["podCounts"]
        each = values.get("individual", {})
        for index in range(part["domainCount"]):
            name = values.get("universal") or (
                each.get("prefix", "") + each["roots"][index] + each.get("suffix", "")
            )
            counts[name] = pods.get("universal") or pods["individual"][index]
    return counts
