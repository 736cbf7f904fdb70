#!/usr/bin/env python3
"""Puts Tollgate through named outages on a real control plane, and judges every change."""

import argparse
import os
from dataclasses import replace
from pathlib import Path

from chaos.outages.rounds import Play, Round, name_of, play
from chaos.outages.scenarios import ROUNDS
from chaos.outages.stage import TOLLGATE, Stage
from sandbox import CACHE, builds, control_plane
from sandbox.kueue import Kueue
from sandbox.processes import Servers, run_script


def run(servers: Servers, binary: Path, rounds: list[Round]) -> int:
    kueue = Kueue.from_environment()
    version = os.environ.get("KUBERNETES_VERSION", control_plane.NEWEST).split()[-1]
    print(f"Outages: Kubernetes {version}, {kueue or 'embedded admitter'}", flush=True)
    stage = Stage(servers, binary, version, kueue)
    plays: list[Play] = []
    try:
        for round_ in rounds:
            for it in play(stage, round_):
                plays.append(it)
                print(outcome(it), flush=True)
    finally:
        stage.save_history()

    # Asked afresh, since the referee goes on watching after a scenario's end.
    failed = [it.name for it in plays if it.failures()]
    log = servers.state / f"{TOLLGATE}.log"
    if log.exists() and "panicked" in log.read_text():
        failed.append(f"a panic in {log.name}")
    if failed:
        print(f"FAILED: {', '.join(failed)}\nThe logs are in {servers.state}")
    else:
        ran, changes = sum(not it.skipped for it in plays), len(stage.history)
        print(f"{ran} of {len(plays)} scenarios ran, with no fault in {changes} changes.")
    return int(bool(failed))


def outcome(it: Play) -> str:
    if it.skipped:
        return f"skipped {it.name}: {it.skipped}"
    failures = it.failures()
    headline = f"{'FAILED' if failures else 'ok':7} {it.name} ({it.seconds:.0f} s)"
    return "\n          ".join([headline, *failures])


def main() -> int:
    names = [name_of(scenario) for it in ROUNDS for scenario in it.scenarios]
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Scenarios: {', '.join(names)}")
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="NAME", help="play only these"
    )
    builds.add_options(parser)
    options = parser.parse_args()
    rounds = [
        replace(round_, scenarios=chosen)
        for round_ in ROUNDS
        if (chosen := [it for it in round_.scenarios if name_of(it) in options.only])
    ]
    binary = builds.chosen(options)
    servers = Servers(CACHE / "outages")
    servers.reset()
    try:
        return run(servers, binary, rounds)
    finally:
        servers.stop_all()


if __name__ == "__main__":
    run_script(main)
