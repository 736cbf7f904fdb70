"""Dask's operator. The queue has room for the scheduler and one of two workers."""

from collections.abc import Iterator
from pathlib import Path

from sandbox import tools

from .stage import Stage, is_queued, is_running

SCHEDULER, WORKER = "dask.org/component=scheduler", "dask.org/component=worker"


def install() -> Path:
    return tools.from_pypi("dask-kubernetes==2026.3.0")


def settles(stage: Stage, *running: str) -> None:
    """Waits until these components run, and the rest of the three pods are queued."""

    def is_so() -> bool:
        pods = stage.pods()
        found = [it["metadata"]["labels"]["dask.org/component"] for it in filter(is_running, pods)]
        return sorted(found) == sorted(running) and sum(map(is_queued, pods)) == 3 - len(running)

    stage.until(f"only {' and '.join(running)} to run", is_so)


def play(stage: Stage) -> Iterator[str]:
    (crds,) = install().parent.glob("lib/python3.*/site-packages/dask_kubernetes/**/crds")
    stage.kubectl("create", "-f", crds)
    stage.kubectl.wait_for_crds()
    # Without --liveness, it serves nothing.
    module = "--module=dask_kubernetes.operator.controller"
    stage.start("operator", install() / "kopf", "run", module, "--all-namespaces", "--standalone")
    recipe = stage.write("recipe.yaml", stage.recipe("Dask"))

    stage.take_quota()
    stage.kubectl("apply", "-f", recipe)
    stage.queued(3)
    yield "the scheduler and both workers wait"

    stage.free_quota()
    settles(stage, "scheduler", "worker")
    yield "the scheduler and one worker run once there is quota"

    stage.preempt(stage.running(SCHEDULER))
    stage.queued(3)
    stage.free_quota()
    settles(stage, "scheduler", "worker")
    yield "after a preemption, the scheduler runs again, and one worker"

    scheduler = "deployment/analysis-scheduler"
    stage.kubectl("scale", scheduler, "--replicas=0")
    stage.until("both workers to run", lambda: sum(map(is_running, stage.pods(WORKER))) == 2)
    stage.kubectl("scale", scheduler, "--replicas=1")
    settles(stage, "scheduler", "worker")
    yield "it takes its quota back from workers that have it all"

    stage.kubectl("delete", "-f", recipe, "--wait=false")
    stage.nothing_is_left()
    yield "deleting the DaskCluster leaves nothing"
