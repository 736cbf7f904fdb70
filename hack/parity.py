#!/usr/bin/env python3
"""Plays each scenario through Kueue's pod integration and through Tollgate, and compares them."""

import argparse
import os
from dataclasses import replace
from pathlib import Path

from differential import report
from differential.cluster import Cluster
from differential.rounds import Result, Round, play
from differential.run import SIDES, TOLLGATE, Stage
from differential.scenarios import NEED_A_WORKER, ROUNDS
from sandbox import CACHE, SandboxError, builds, control_plane, registry
from sandbox.kueue import Kueue
from sandbox.processes import Servers, run_script


def run(kueue: Kueue, binary: Path | None, rounds: list[Round], sides: list[str]) -> list[Result]:
    version = os.environ.get("KUBERNETES_VERSION", control_plane.NEWEST).split()[-1]
    print(f"Parity: Kubernetes {version}, {kueue}", flush=True)
    # The servers get through the suite sooner if they collect garbage less often.
    os.environ.setdefault("GOGC", "300")
    manager, worker = Servers(CACHE / "parity"), Servers(CACHE / "parity-worker")
    results = []
    try:
        manager.reset()
        worker.reset()
        address = registry.start(manager)

        def start(servers: Servers) -> Cluster:
            cluster = Cluster(servers, version, kueue, rounds[0].settings)
            if binary:
                cluster.start_tollgate(binary, address)
            return cluster

        cluster, image = start(manager), registry.push(address, "parity", "amd64")
        for round_ in rounds:
            needs_worker = NEED_A_WORKER & round_.scenarios.keys()
            stage = Stage(cluster, image, start(worker) if needs_worker else None)
            for result in play(stage, round_, sides):
                results.append(result)
                print(report.outcome(result), flush=True)
            worker.stop_all()
    finally:
        manager.stop_all()
        worker.stop_all()
    return results


def main() -> int:
    names = [name for it in ROUNDS for name in it.scenarios]
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Scenarios: {', '.join(names)}")
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="NAME", help="play only these"
    )
    parser.add_argument("--side", choices=SIDES, help="play only this side")
    builds.add_options(parser)
    options = parser.parse_args()
    kueue = Kueue.from_environment()
    if not kueue:
        raise SandboxError("set KUEUE_BINARY and KUEUE_SOURCE to the Kueue to compare with")
    if kueue.api_version() != "v1beta2":
        raise SandboxError("the scenarios are written for Kueue 0.19 and later")
    sides = [options.side] if options.side else list(SIDES)
    rounds = [
        replace(round_, scenarios=chosen)
        for round_ in ROUNDS
        if (chosen := {name: it for name, it in round_.scenarios.items() if name in options.only})
    ]
    binary = builds.chosen(options) if TOLLGATE in sides else None
    results = run(replace(kueue, pod_integration=True), binary, rounds, sides)

    failed = [it.name for it in results if report.faults(it)]
    problems = report.table_faults(results, TOLLGATE in sides and len(results) == len(names))
    logs = CACHE.glob("parity*/tollgate.log")
    problems += [f"a panic in {it}" for it in logs if "panicked" in it.read_text()]
    if failed:
        problems.append(f"{' '.join(failed)}\nThe logs and objects are in {CACHE / 'parity'}")
    for problem in problems:
        print(f"FAILED: {problem}")
    known = len(report.shown(results))
    print(f"{len(results) - len(failed)} of {len(results)} passed, with {known} known differences.")
    return int(bool(problems))


if __name__ == "__main__":
    run_script(main)
