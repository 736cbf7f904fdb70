#!/usr/bin/env python3
"""Measures the controller on fresh local clusters. See docs/performance.md.

With KUEUE_BINARY and KUEUE_SOURCE set, it also measures Kueue's own pod integration, and Tollgate
with that Kueue. A full `burst` then ends with `jobs`, which measures the admission check.
ETCD_BINARY names an etcd to run in place of the usual 3.4.
"""

import argparse
import fcntl
import os

from benchmark import burst, growth, jobs, lone, scale
from benchmark.stage import CONTENDERS, Programs, with_baselines
from sandbox import CACHE, SandboxError, builds
from sandbox.kueue import Kueue
from sandbox.processes import run_script

PODS = {"burst": 1000, "growth": 1000, "jobs": 1000, "lone": 200, "mixed": 10_000, "scale": 10_000}


def count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 100_000:
        raise argparse.ArgumentTypeError("expected a number from 1 to 100000")
    return int(text)


def claim_the_machine() -> None:
    """Until this process ends. A second run would stop the servers of the first."""
    CACHE.mkdir(exist_ok=True)
    try:
        lock = os.open(CACHE / "bench.lock", os.O_CREAT | os.O_WRONLY, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise SandboxError("another benchmark is running in this checkout") from None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=PODS)
    parser.add_argument("--pods", type=count, help=f"by default, {PODS}")
    parser.add_argument("--rounds", type=count, default=3, help="of burst and jobs; by default 3")
    parser.add_argument(
        "--nodes", type=count, default=5000, help="of scale and mixed; by default 5000"
    )
    keys = [it.key for it in CONTENDERS]
    parser.add_argument("--only", nargs="+", choices=keys, help="measure these alone")
    builds.add_options(parser, profile="release")
    parser.add_argument(
        "--baseline",
        type=builds.executable,
        help="also measure this build of Tollgate, in columns of its own",
    )
    arguments, kueue = parser.parse_args(), Kueue.from_environment()

    contenders = [it for it in CONTENDERS if it.key in (arguments.only or keys)]
    if not kueue and arguments.only and any(it.admitter == "kueue" for it in contenders):
        raise SandboxError("that choice needs KUEUE_BINARY and KUEUE_SOURCE")
    if arguments.benchmark == "jobs" and (not kueue or arguments.only or arguments.baseline):
        raise SandboxError("jobs needs KUEUE_BINARY and KUEUE_SOURCE, and has no choice of columns")
    if kueue and kueue.api_version() != "v1beta2":
        raise SandboxError("the benchmarks need Kueue 0.15 or later")
    contenders = [it for it in contenders if kueue or it.admitter != "kueue"]
    with_tollgate = [it for it in contenders if it.hold]
    if arguments.benchmark != "burst" and not with_tollgate:
        raise SandboxError(f"{arguments.benchmark} measures only Tollgate, which --only leaves out")
    if arguments.benchmark in ("scale", "mixed") and len(arguments.only or []) > 1:
        raise SandboxError(f"{arguments.benchmark} takes one choice of --only")

    claim_the_machine()
    programs = Programs(builds.chosen(arguments), kueue)
    pods, baseline = arguments.pods or PODS[arguments.benchmark], arguments.baseline
    if arguments.benchmark == "burst":
        burst.compare(with_baselines(contenders, baseline), programs, pods, arguments.rounds)
        if kueue and not arguments.only:
            jobs.compare(programs, pods, arguments.rounds)
    elif arguments.benchmark == "jobs":
        jobs.compare(programs, pods, arguments.rounds)
    elif arguments.benchmark == "growth":
        growth.compare(with_baselines(with_tollgate[:1], baseline), programs, pods)
    elif arguments.benchmark == "lone":
        lone.compare(with_baselines(with_tollgate, baseline), programs, pods)
    else:
        compare = scale.mixed if arguments.benchmark == "mixed" else scale.identical
        compare(with_baselines(with_tollgate[:1], baseline), programs, pods, arguments.nodes)
    return 0


if __name__ == "__main__":
    run_script(main)
