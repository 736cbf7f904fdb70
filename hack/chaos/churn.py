"""Plays the users and the kubelets: pods come, run, finish and go."""

import random
from collections import Counter
from typing import Literal

from sandbox.kubectl import Object

from .client import Client

PODS = "/api/v1/namespaces/default/pods"
QUOTA = {"spot": 3, "regular": 2}
PRIORITIES = {"low": 0, "middle": 10, "high": 100}
MOST_PODS = 10
GROUP = "kueue.x-k8s.io/pod-group-name"


def queues(api_version: str) -> list[Object]:
    def new(kind: str, name: str, spec: Object) -> Object:
        return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}

    flavors = [
        {"name": name, "resources": [{"name": "cpu", "nominalQuota": quota}]}
        for name, quota in QUOTA.items()
    ]
    spec = {
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}],
    }
    return [
        *(new("ResourceFlavor", it, {"nodeLabels": {"tier": it}}) for it in QUOTA),
        new("ClusterQueue", "queue", spec),
        new("LocalQueue", "queue", {"clusterQueue": "queue"}),
    ]


def priority_classes() -> list[Object]:
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return [{**kind, "metadata": {"name": it}, "value": value} for it, value in PRIORITIES.items()]


def is_finished(pod: Object) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_queued(pod: Object) -> bool:
    return "tollgate.dev/queue" in pod["metadata"].get("labels", {})


def group_of(pod: Object) -> str:
    return str(pod["metadata"].get("labels", {}).get(GROUP, ""))


class Churn:
    def __init__(self, client: Client, image: str, seed: int, has_gates: bool) -> None:
        self.client, self.image, self.dice = client, image, random.Random(seed)
        self.deleted_by_users: set[str] = set()
        self.phase: Literal["busy", "still", "draining"] = "busy"
        self._serial = 0
        self._has_gates = has_gates

    def step(self, pods: list[Object]) -> None:
        """Does a little to the pods, which are as the watch last showed them."""
        if self.phase == "busy" and len(pods) < MOST_PODS and self.dice.random() < 0.5:
            self.create()
        for pod in pods:
            self.tend(pod, self.dice.random())
        if self.phase == "draining":
            self.remove_lone_members(pods)

    def remove_lone_members(self, pods: list[Object]) -> None:
        """One whose partner is gone would rightly wait for ever."""
        sizes = Counter(group_of(it) for it in pods if not is_finished(it))
        for pod in pods:
            if group_of(pod) and sizes[group_of(pod)] == 1 and "nodeName" not in pod["spec"]:
                self.delete(pod)

    def delete(self, pod: Object) -> None:
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        self.deleted_by_users.add(uid)
        self.client.send("DELETE", f"{PODS}/{name}", {"preconditions": {"uid": uid}})

    def create(self) -> None:
        """Some pods come in pairs, or ask to be resubmitted. The others reuse a few names."""
        self._serial += 1
        kind = self.dice.choices(["queued", "returning", "pair", "bystander"], [5, 3, 2, 1])[0]
        metadata: Object = {"name": f"pod-{self.dice.randrange(MOST_PODS)}"}
        if kind != "bystander":
            metadata["labels"] = {"tollgate.dev/queue": "queue"}
        if kind == "returning":
            metadata["name"] = f"returning-{self._serial}"
            metadata["annotations"] = {"tollgate.dev/resubmit": "true"}
        container = {"name": "main", "image": self.image, "resources": {"requests": {"cpu": 1}}}
        spec: Object = {
            "containers": [container],
            "nodeSelector": {"pool": "jobs"},
            "priorityClassName": self.dice.choice(list(PRIORITIES)),
            "terminationGracePeriodSeconds": 600,
        }
        if kind != "bystander" and self._has_gates and self.dice.random() < 0.3:
            spec["schedulingGates"] = [{"name": "tollgate.dev/admission"}]
        names = [metadata["name"]]
        if kind == "pair":
            names = [f"pair-{self._serial}-{it}" for it in "ab"]
            metadata["labels"][GROUP] = f"pair-{self._serial}"
            metadata["annotations"] = {"kueue.x-k8s.io/pod-group-total-count": "2"}
        for name in names:
            self.client.send("POST", PODS, {"metadata": metadata | {"name": name}, "spec": spec})

    def tend(self, pod: Object, roll: float) -> None:
        metadata = pod["metadata"]
        path, same = f"{PODS}/{metadata['name']}", {"uid": metadata["uid"]}
        is_bound = "nodeName" in pod["spec"]

        def report(status: Object) -> None:
            self.client.send("PATCH", f"{path}/status", {"metadata": same, "status": status})

        if "deletionTimestamp" in metadata:
            if roll < 0.3:
                self.client.send("DELETE", path, {"preconditions": same, "gracePeriodSeconds": 0})
        elif self.phase != "busy":
            if self.phase == "draining" and is_bound and not is_finished(pod):
                report({"phase": "Succeeded"})
        elif roll < (0.2 if is_finished(pod) else 0.005 if is_queued(pod) else 0.05):
            self.delete(pod)
        elif is_bound and pod["status"]["phase"] == "Pending" and roll < 0.3:
            report({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})
        elif pod["status"]["phase"] == "Running" and roll > 0.96:
            report({"phase": "Succeeded"})
