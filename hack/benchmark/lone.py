"""One pod at a time, from Admitted to released, and on to the end of its life."""

import time
from dataclasses import dataclass

from chaos.referee import condition
from sandbox.kubectl import Object

from . import meters, table
from .burst import NODES
from .load import Sightings, pods, workloads
from .stage import Contender, Programs, Stage, staged

# Long enough for the scheduler and Kueue to finish with the pod before.
PAUSE = 0.1


@dataclass
class Run:
    # In seconds, for each pod.
    delays: list[float]
    patches: list[float]
    # Per pod.
    writes_to_release: float
    writes_in_all: float


def measure(stage: Stage, count: int) -> Run:
    assert stage.controller
    stage.add_nodes(NODES)
    stage.controller.start()
    stage.add_queue("default", "lone", count)
    load, audit = stage.load, meters.Audit(stage.servers)

    def workloads_with(kind: str) -> Sightings:
        def owner(it: Object) -> str | None:
            return it["metadata"]["ownerReferences"][0]["name"] if condition(it, kind) else None

        return Sightings(load, workloads("default"), owner, "application/json")

    names, admissions = [f"pod-{it}" for it in range(count)], workloads_with("Admitted")
    releases = Sightings.of_releases(load, pods("default"))
    bindings = Sightings.of_bindings(load)
    stage.wait_until_quiet()
    for name in names:
        load.call("POST", pods("default"), stage.pod(name, "lone"))
        bindings.wait_for(name)
        time.sleep(PAUSE)
    early = [it for it in audit.news() if it.is_write and not it.is_admitters]

    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    for status, kind in ((running, "PodsReady"), ({"phase": "Succeeded"}, "Finished")):
        mirrored = workloads_with(kind)
        for name in names:
            load.call("PATCH", f"{pods('default')}/{name}/status", {"status": status})
        for name in names:
            mirrored.wait_for(name)
    load.call("DELETE", pods("default"))
    stage.wait_until_quiet()
    late = [it for it in audit.news() if it.is_write and not it.is_admitters]

    patches = {it.name: it.seconds for it in early if it.resource == "pods"}
    return Run(
        delays=[releases.wait_for(it) - admissions.wait_for(it) for it in names],
        patches=[patches[it] for it in names],
        writes_to_release=len(early) / count,
        writes_in_all=len(early + late) / count,
    )


def compare(contenders: list[Contender], programs: Programs, count: int) -> None:
    columns = [
        [
            "",
            "Admitted to released, p50, ms",
            "Admitted to released, p99, ms",
            "The API write itself, p50, ms",
            "The API write itself, p99, ms",
            "Beyond each pod's own write, p99, ms",
            "Tollgate's writes to release a pod",
            "Tollgate's writes over its life",
        ]
    ]
    for contender in contenders:
        with staged(contender, programs) as stage:
            run = measure(stage, count)
        beyond = [delay - patch for delay, patch in zip(run.delays, run.patches, strict=True)]
        times = [
            meters.percentile(it, rank) for it in (run.delays, run.patches) for rank in (50, 99)
        ]
        columns.append(
            [
                contender.title,
                *(f"{1000 * it:.1f}" for it in [*times, meters.percentile(beyond, 99)]),
                *(f"{it:.2f}" for it in (run.writes_to_release, run.writes_in_all)),
            ]
        )
    table.show(f"{count} pods, one at a time", list(zip(*columns, strict=True)))
