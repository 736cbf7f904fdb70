"""Many pods at once, from created to bound."""

import os
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from sandbox import SandboxError

from . import meters, objects, table
from .load import Sightings, in_parallel, pods, workloads
from .stage import FLOOR, KUEUES_OWN, PLAIN, Contender, Programs, Stage, staged

NODES = 40
SERVERS = [
    "tollgate",
    "kueue",
    "kube-apiserver",
    "etcd",
    "kube-scheduler",
    "kube-controller-manager",
    "registry",
]


@dataclass
class Run:
    rate: float
    waits: list[float]
    # Per pod.
    writes: dict[str, float]
    own_writes: float
    cpu: dict[str, float]
    memory: dict[str, float]
    # The share of the machine's CPU that its hypervisor withheld.
    stolen: float


def measure(stage: Stage, count: int) -> Run:
    stage.add_nodes(NODES)
    if stage.controller:
        stage.controller.start()
    stage.add_queue("default", "burst", count)
    steps, audit = [Sightings.of_bindings(stage.load)], meters.Audit(stage.servers)
    if stage.contender == FLOOR:
        steps.append(Sightings.of_admissions(stage.load, "default"))
    created: dict[str, float] = {}

    def create(name: str) -> None:
        created[name] = time.monotonic()
        stage.load.call("POST", pods("default"), stage.pod(name, "burst"))
        if stage.contender == FLOOR:
            stage.load.call("POST", workloads("default"), objects.workload(name, "burst"))

    writes = meters.all_writes(stage.load)
    stage.wait_until_quiet()
    cpu, stolen = stage.cpu_seconds(), meters.stolen_seconds()
    in_parallel(create, (f"pod-{it}" for it in range(count)))
    ends = {name: max(it.wait_for(name) for it in steps) for name in created}
    waits = [ends[name] - start for name, start in created.items()]
    seconds = max(ends.values()) - min(created.values())
    stolen = (meters.stolen_seconds() - stolen) / seconds / (os.cpu_count() or 1)
    # Events are still being written after the last binding, and are part of the cost.
    stage.wait_until_quiet()
    run = Run(
        rate=count / seconds,
        waits=waits,
        stolen=stolen,
        cpu={name: now - cpu[name] for name, now in stage.cpu_seconds().items()},
        memory={name: meters.peak_mib(pid) for name, pid in stage.servers.pids().items()},
        writes={key: it / count for key, it in (meters.all_writes(stage.load) - writes).items()},
        own_writes=sum(it.is_write and not it.is_admitters for it in audit.news()) / count,
    )
    nodes = Counter(it["spec"]["nodeName"] for it in stage.load.get(pods("default"))["items"])
    if stage.controller and not all(map(objects.suits_the_image, nodes)):
        raise SandboxError(f"a pod is on a node that cannot run its image: {nodes}")
    return run


def compare(contenders: list[Contender], programs: Programs, count: int, rounds: int) -> None:
    """In turn, so that a slow spell of the machine falls on them all."""
    runs: dict[Contender, list[Run]] = {it: [] for it in contenders}
    for number in range(1, rounds + 1):
        for contender in contenders:
            with staged(contender, programs) as stage:
                run = measure(stage, count)
            runs[contender].append(run)
            outcome = f"{run.rate:.1f} pods/s; the hypervisor withheld {run.stolen:.0%} of the CPU"
            print(f"Round {number}: {contender.title}: {outcome}", file=sys.stderr)
    report(runs, f"A burst of {count:,} pods; medians of {rounds} round(s)")


def report(runs: dict[Contender, list[Run]], title: str) -> None:
    Figure = Callable[[Run], float]

    def median(contender: Contender, figure: Figure) -> float:
        return statistics.median(map(figure, runs[contender]))

    def row(name: str, figure: Figure, form: str, unit: float = 1) -> list[str]:
        values = (median(it, figure) / unit for it in runs)
        return [name, *(format(it, form) if it else "" for it in values)]

    def of(part: str, key: str) -> Figure:
        return lambda it: float(getattr(it, part).get(key, 0))

    def in_all(part: str) -> Figure:
        return lambda it: float(sum(getattr(it, part).values()))

    def share(name: str, figure: Figure, base: Contender, whole: Figure, form: str) -> list[str]:
        return row(name, figure, form, median(base, whole)) if base in runs else []

    def extremes(name: str, figure: Figure) -> list[str]:
        values = ([figure(it) for it in own] for own in runs.values())
        return [name, *(f"{min(it):.1f}, {max(it):.1f}" for it in values)]

    def rate(run: Run) -> float:
        return run.rate

    def show(title: str, *rows: list[str]) -> None:
        table.show(title, [["", *(it.title for it in runs)], *(it for it in rows if any(it[1:]))])

    show(
        title,
        row("Pods a second", rate, ".1f"),
        extremes("Slowest and fastest round", rate),
        share("Times Kueue's own", rate, KUEUES_OWN, rate, ".2f"),
        share("Share of the rate with no queue", rate, PLAIN, rate, ".2f"),
        row("Created to bound, p50, s", lambda it: meters.percentile(it.waits, 50), ".2f"),
        row("Created to bound, p99, s", lambda it: meters.percentile(it.waits, 99), ".2f"),
    )
    kinds = sorted({kind for own in runs.values() for it in own for kind in it.writes})
    kinds = [it for it in kinds if any(median(own, of("writes", it)) >= 0.005 for own in runs)]
    show(
        "Writes per pod",
        *(row(it, of("writes", it), ".2f") for it in kinds),
        row("In all", in_all("writes"), ".2f"),
        row("Tollgate's, without its admitter's", lambda it: it.own_writes, ".2f"),
    )
    for name, part, form in (("CPU, s", "cpu", ".2f"), ("Peak memory, MiB", "memory", ".0f")):
        ours, kueues, total = of(part, "tollgate"), of(part, "kueue"), in_all(part)
        show(
            name,
            *(row(it, of(part, it), form) for it in SERVERS),
            row("All servers", total, form),
            extremes("Least and most in a round", total),
            share("Tollgate, as a share of Kueue on its own", ours, KUEUES_OWN, kueues, ".3f"),
            share("Tollgate and Kueue, likewise", _sum(ours, kueues), KUEUES_OWN, kueues, ".2f"),
            share("All servers, as a share of Kueue's run", total, KUEUES_OWN, total, ".2f"),
        )


def _sum(first: Callable[[Run], float], second: Callable[[Run], float]) -> Callable[[Run], float]:
    return lambda it: first(it) + second(it)
