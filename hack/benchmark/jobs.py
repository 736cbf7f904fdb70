"""Many of Kueue's own Jobs at once, with the admission check and without."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

from sandbox import SandboxError
from sandbox.kubectl import Object

from . import meters, objects, table
from .burst import NODES, SERVERS
from .load import METADATA, Sightings, in_parallel, pods
from .stage import CHECKED_JOBS, JOBS, Contender, Programs, Stage, staged


@dataclass
class Run:
    rate: float
    waits: list[float]
    # Per Job, failed ones too.
    own_writes: float
    writes: dict[str, float]
    cpu: dict[str, float]


def job_of(pod: Object) -> str:
    return str(pod["metadata"]["labels"]["job-name"])


def measure(stage: Stage, count: int) -> Run:
    stage.add_nodes(NODES)
    if stage.controller:
        stage.controller.start()
    stage.add_queue("default", "burst", count)
    bindings = Sightings(
        stage.load, "/api/v1/pods?fieldSelector=spec.nodeName!%3D", job_of, METADATA
    )
    created: dict[str, float] = {}

    def create(name: str) -> None:
        created[name] = time.monotonic()
        job = objects.job(name, stage.image, "burst")
        stage.load.call("POST", "/apis/batch/v1/namespaces/default/jobs", job)

    stage.wait_until_quiet()
    writes, audit = meters.all_writes(stage.load), meters.Audit(stage.servers)
    audit.news()
    cpu = stage.cpu_seconds()
    in_parallel(create, (f"job-{it}" for it in range(count)))
    waits = [bindings.wait_for(name) - start for name, start in created.items()]
    seconds = max(bindings.times.values()) - min(created.values())
    stage.wait_until_quiet()
    run = Run(
        rate=count / seconds,
        waits=waits,
        own_writes=sum(it.is_write for it in audit.news()) / count,
        writes={key: it / count for key, it in (meters.all_writes(stage.load) - writes).items()},
        cpu={name: now - cpu[name] for name, now in stage.cpu_seconds().items()},
    )
    nodes = {it["spec"]["nodeName"] for it in stage.load.get(pods("default"))["items"]}
    if stage.controller and not all(map(objects.suits_the_image, nodes)):
        raise SandboxError(f"a pod is on a node that cannot run its image: {sorted(nodes)}")
    return run


def compare(programs: Programs, count: int, rounds: int) -> None:
    """In turn, so that a slow spell of the machine falls on both."""
    runs: dict[Contender, list[Run]] = {JOBS: [], CHECKED_JOBS: []}
    for number in range(1, rounds + 1):
        for contender, own in runs.items():
            with staged(contender, programs) as stage:
                own.append(measure(stage, count))
            print(f"Round {number}: {contender.title}: {own[-1].rate:.1f} Jobs/s", file=sys.stderr)

    def row(name: str, figure: Callable[[Run], float], form: str) -> list[str]:
        return [name, *(format(statistics.median(map(figure, it)), form) for it in runs.values())]

    def of(part: str, key: str) -> Callable[[Run], float]:
        return lambda it: float(getattr(it, part).get(key, 0))

    kinds = sorted({kind for own in runs.values() for it in own for kind in it.writes})
    unchecked = statistics.median(it.rate for it in runs[JOBS])
    rates = ([it.rate for it in own] for own in runs.values())
    table.show(
        f"A burst of {count:,} Jobs; medians of {rounds} round(s)",
        [
            ["", *(it.title for it in runs)],
            row("Jobs a second", lambda it: it.rate, ".1f"),
            ["Slowest and fastest round", *(f"{min(it):.1f}, {max(it):.1f}" for it in rates)],
            row("Share of the rate without it", lambda it: it.rate / unchecked, ".2f"),
            row("Created to bound, p50, s", lambda it: meters.percentile(it.waits, 50), ".2f"),
            row("Tollgate's writes per Job", lambda it: it.own_writes, ".3f"),
            row("All writes per Job", lambda it: sum(it.writes.values()), ".2f"),
            *(row(it, of("writes", it), ".2f") for it in kinds if "workloads" in it),
            *(row(f"CPU, s: {it}", of("cpu", it), ".2f") for it in SERVERS),
            row("All servers' CPU, s", lambda it: sum(it.cpu.values()), ".2f"),
        ],
    )
