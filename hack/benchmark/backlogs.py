"""The waiting pods of the benchmarks at scale, and the queues that they wait in."""

import random
from typing import Protocol

from sandbox import registry
from sandbox.kubectl import Object

from . import objects
from .load import in_parallel, workloads
from .probes import FLOODED
from .stage import Stage

HOURS = 3600


class Backlog(Protocol):
    title: str
    flavors: int

    def prepare(self, stage: Stage) -> None:
        """Creates the queues, in which no pod will be admitted."""

    def pod(self, index: int) -> Object:
        """With its namespace."""


def _waiting(index: int, namespace: str, queue: str, image: str) -> Object:
    pod = objects.pod(f"waiting-{index}", image, {"tollgate.dev/queue": queue}, index % 2 == 0)
    pod["metadata"]["namespace"] = namespace
    # kube-scheduler would try each ungated pod on every node, and take the whole machine.
    pod["spec"]["schedulerName"] = "absent"
    return pod


class Identical:
    title, flavors = "identical pods", 1

    def prepare(self, stage: Stage) -> None:
        self.image = stage.image
        stage.add_queue(FLOODED, "full", 0)

    def pod(self, index: int) -> Object:
        return _waiting(index, FLOODED, "full", self.image)


class Mixed:
    """For 10,000 pods: 100 namespaces, 50 queues in 5 cohorts, 1,000 kinds and 1,000 images.

    Every queue offers all ten flavors, and a long job holds its quota in each.
    """

    flavors = 10

    def __init__(self, pods: int) -> None:
        self.kinds, self.queues = pods // 10, max(1, pods // 200)
        self.namespaces = [FLOODED, *(f"team-{it}" for it in range(1, 2 * self.queues))]
        self.images: dict[int, str] = {}
        self.title = f"pods of {self.kinds:,} kinds in {self.queues} queues"

    def prepare(self, stage: Stage) -> None:
        flavors = [objects.flavor_name(it) for it in range(self.flavors)]
        names = [f"queue-{it}" for it in range(self.queues)]
        stage.kubectl.apply(
            *(
                {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": it}}
                for it in self.namespaces
            ),
            *map(objects.flavor, flavors),
            *(_cluster_queue(it, f"cohort-{n // 10}", flavors) for n, it in enumerate(names)),
            *(
                objects.of_kueue(
                    "LocalQueue", {"name": "own", "namespace": it}, {"clusterQueue": names[n // 2]}
                )
                for n, it in enumerate(self.namespaces)
            ),
        )

        def push(kind: int) -> None:
            """A tenth are for arm64, and the example spec applies to another three tenths."""
            own = random.Random(f"image-{kind}").randrange(10)
            repository = f"{kind}/examples/ata-tools" if own < 3 else f"app-{kind}"
            architecture = "arm64" if own == 9 else "amd64"
            self.images[kind] = registry.push(stage.registry, repository, architecture, f"N={kind}")

        in_parallel(push, range(self.kinds))
        in_parallel(
            lambda it: stage.load.call("POST", workloads(it[0]), _long_job(it[1])),
            [(namespace, flavor) for namespace in self.namespaces[::2] for flavor in flavors],
        )

        def are_all_admitted() -> bool:
            queues = stage.load.get(f"/apis/{objects.KUEUE}/clusterqueues")["items"]
            counts = (it.get("status", {}).get("admittedWorkloads", 0) for it in queues)
            return bool(sum(counts) >= len(names) * len(flavors))

        stage.servers.wait_for("the long jobs' admission", are_all_admitted, 900, 1)

    def pod(self, index: int) -> Object:
        """A kind has its own size, image and toleration. A third of the kinds select a zone."""
        # Like the pods of an array job, those of one kind come together.
        kind = index // 10
        own = random.Random(kind)
        namespace = self.namespaces[kind % len(self.namespaces)]
        pod = _waiting(index, namespace, "own", self.images[kind])
        pod["metadata"]["annotations"] = {"tollgate.dev/run-for": f"{own.randrange(5, 120)}m"}
        requests = {"cpu": f"{own.randrange(100, 8000)}m", "memory": f"{own.randrange(1, 32)}Gi"}
        pod["spec"]["containers"][0]["resources"]["requests"] = requests
        pod["spec"]["tolerations"] = [{"key": f"example.com/kind-{kind}", "operator": "Exists"}]
        if own.randrange(3) == 0:
            zone = f"zone-{own.randrange(3)}"
            pod["spec"]["nodeSelector"] = {"topology.kubernetes.io/zone": zone}
        return pod


QUOTA = {"cpu": "16", "memory": "64Gi"}


def _cluster_queue(name: str, cohort: str, flavors: list[str]) -> Object:
    quota = [{"name": resource, "nominalQuota": amount} for resource, amount in QUOTA.items()]
    group = {
        "coveredResources": list(QUOTA),
        "flavors": [{"name": it, "resources": quota} for it in flavors],
    }
    spec = {
        "cohortName": cohort,
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"},
        "resourceGroups": [group],
    }
    return objects.of_kueue("ClusterQueue", {"name": name}, spec)


def _long_job(flavor: str) -> Object:
    container = {"name": "main", "image": "none", "resources": {"requests": QUOTA}}
    template = {"spec": {"containers": [container], "nodeSelector": {"tier": flavor}}}
    spec = {
        "queueName": "own",
        "podSets": [{"name": "main", "count": 1, "template": template}],
        "maximumExecutionTimeSeconds": 12 * HOURS,
    }
    return objects.of_kueue("Workload", {"name": f"long-{flavor}"}, spec)
