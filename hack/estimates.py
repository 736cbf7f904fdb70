#!/usr/bin/env python3
"""Replays a backlog of pods and Jobs, and compares what `tollgate queue` expected with the starts.

It uses the Kueue of KUEUE_BINARY and KUEUE_SOURCE, and else the embedded admitter with pods alone.
"""

import argparse
import json
import random
import statistics
import subprocess
import time
from dataclasses import dataclass

from benchmark import objects
from benchmark.load import Sightings, in_parallel, pods, workloads
from benchmark.stage import EMBEDDED_GATE, GATE, Programs, Stage, staged
from benchmark.timed_pods import Kubelet, sleeping
from sandbox import builds
from sandbox.kubectl import Object
from sandbox.kueue import Kueue
from sandbox.processes import run_script

CPUS = [1, 1, 1, 2, 2, 4, 8]
PRIORITIES = {"low": 0, "middle": 50, "high": 100}


@dataclass
class Case:
    name: str
    strategy: str
    # The spread of the logarithm of real over declared run time.
    noise: float


CASES = [
    Case("true", "BestEffortFIFO", 0),
    Case("true-strict", "StrictFIFO", 0),
    Case("noisy", "BestEffortFIFO", 0.3),
    Case("noisy-strict", "StrictFIFO", 0.3),
]


def add_queue(stage: Stage, case: Case, cpus: int) -> None:
    """It is on hold, so that the whole backlog is there before anything starts."""
    stage.kubectl("create", "namespace", case.name)
    queue, local = objects.queue(case.name, case.name, 10 * cpus)
    queue["spec"] |= {"queueingStrategy": case.strategy, "stopPolicy": "Hold"}
    stage.kubectl.apply(objects.flavor(), queue, local)
    account = "get", "serviceaccount", "default", "-n", case.name
    stage.servers.wait_for("the ServiceAccount", lambda: stage.kubectl.succeeds(*account))


def submit(stage: Stage, case: Case, options: argparse.Namespace) -> None:
    """Every case has the same work. With Kueue, every third is a Job of two pods."""

    def one(index: int) -> None:
        rng, name = random.Random(f"{options.seed} {index}"), f"work-{index}"
        cpus, declared = rng.choice(CPUS), rng.randint(options.longest // 6, options.longest)
        priority, real = rng.choice([*PRIORITIES]), declared * rng.lognormvariate(0, case.noise)
        work, path = stage.pod(name, case.name), pods(case.name)
        if stage.contender.admitter == "kueue" and index % 3 == 0:
            work = objects.job(name, stage.image, case.name)
            work["spec"] |= {"parallelism": 2, "completions": 2}
            path = f"/apis/batch/v1/namespaces/{case.name}/jobs"
        work["metadata"]["annotations"] = {"tollgate.dev/run-for": f"{declared}s"}
        sleeping(work["spec"].get("template", work), cpus, real)["spec"] |= {
            "priorityClassName": priority,
            "terminationGracePeriodSeconds": 1,
        }
        stage.load.call("POST", path, work)

    in_parallel(one, range(options.jobs))


def if_admitted(workload: Object) -> str | None:
    metadata = workload["metadata"]
    name = f"{metadata['namespace']}/{metadata['ownerReferences'][0]['name']}"
    return name if workload.get("status", {}).get("admission") else None


def row(case: Case, waits: list[tuple[float, float]]) -> str:
    """`waits` has the expected and the real wait of each job."""
    close = sum(abs(expected - real) <= max(2, real / 20) for expected, real in waits)
    errors = sorted(abs(expected - real) / real for expected, real in waits)
    figures = close / len(waits), statistics.median(errors), errors[len(errors) * 95 // 100]
    cells = [case.name, len(waits), f"{max(it[1] for it in waits):.0f} s"]
    return "| " + " | ".join([*map(str, cells), *(f"{it:.1%}" for it in figures)]) + " |"


def measure(stage: Stage, programs: Programs, options: argparse.Namespace) -> None:
    cases = [it for it in CASES if it.name in options.only]
    stage.add_nodes(8)
    for name, value in PRIORITIES.items():
        stage.kubectl("create", "priorityclass", name, f"--value={value}")
    assert stage.controller
    stage.controller.start()
    Kubelet(stage.load.client)
    for case in cases:
        add_queue(stage, case, options.cpus)
        submit(stage, case, options)

    def is_submitted() -> bool:
        return all(len(stage.load.get(workloads(it.name))["items"]) == options.jobs for it in cases)

    stage.servers.wait_for("the Workloads", is_submitted, 600, interval=2)
    time.sleep(10)
    everywhere = f"/apis/{objects.KUEUE}/workloads"
    starts = Sightings(stage.load, everywhere, if_admitted, "application/json")
    for case in cases:
        path = f"/apis/{objects.KUEUE}/clusterqueues/{case.name}"
        stage.load.call("PATCH", path, {"spec": {"stopPolicy": "None"}})
    # For the first pods to start. None has ended by then.
    time.sleep(options.longest / 7)
    command = [str(programs.tollgate), "queue", "-A", "-ojson"]
    asked = time.monotonic()
    answer = subprocess.check_output([*command, f"--kubeconfig={stage.kubectl.kubeconfig}"])
    waits: dict[str, list[tuple[float, float]]] = {it.name: [] for it in cases}
    for item in json.loads(answer)["items"]:
        start = starts.wait_for(f"{item['namespace']}/{item['name']}", 100 * options.longest)
        if start > asked and item["estimate"]:
            waits[item["namespace"]].append((item["estimate"]["startsInSeconds"], start - asked))
    (stage.servers.state / "waits.json").write_text(json.dumps(waits))
    print(
        "| Run times | Waiting | Longest wait | Within 5% or 2 s | Median error | 95th percentile |"
    )
    print("|---|---|---|---|---|---|")
    for case in cases:
        print(row(case, waits[case.name]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=300, help="in each case; by default 300")
    parser.add_argument("--cpus", type=int, default=128, help="of quota; by default 128")
    parser.add_argument("--longest", type=int, default=120, help="run, in s; by default 120")
    parser.add_argument("--seed", type=int, default=1)
    names = [it.name for it in CASES]
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="these cases alone")
    builds.add_options(parser, profile="release")
    options, kueue = parser.parse_args(), Kueue.from_environment()
    programs = Programs(builds.chosen(options), kueue)
    with staged(GATE if kueue else EMBEDDED_GATE, programs, "estimates") as stage:
        measure(stage, programs, options)
    return 0


if __name__ == "__main__":
    run_script(main)
