#!/usr/bin/env python3
"""Simulates real Kueue set-ups, each with its own jobs, and checks what becomes of them.

Each folder has `setup/`, `added.yaml` with nodes and probe pods, and perhaps `jobs/`. `EXPECT`
starts with the number of pods that real Kueue starts at once. Without it, all probes must run.
"""

import argparse
import json
import subprocess
from pathlib import Path

from sandbox import controller
from sandbox.kubectl import Object
from sandbox.processes import run_script

LEAST_RIGHT = 37

# What rightly never runs, with a part of the reason that must be given. These are model-labelled,
# from the manifests and Kueue's rules.
STUCK_PROBES = {"kueue-docs-cohort-quota": "has no namespaceSelector"}
STUCK_JOBS = {
    # Their pods select labels that the added nodes lack.
    "gke-intro": "outside the pod's node selector",
    "gke-ray-tpu-dws": "outside the pod's node selector",
    "gke-tpu-dynamic-slicing": "would not fit the topology",
    # The Deployment names no namespace, and the LocalQueue is in another than the default.
    "gke-train-and-inference": "LocalQueue lq does not exist",
}


class WrongError(Exception):
    pass


def simulate(binary: Path, *files: Path) -> list[Object]:
    """The pods of a run."""
    flags = "--output=json", "--run-for=10m", "--filename"
    done = subprocess.run(
        [binary, "simulate", *flags, *files], capture_output=True, text=True, check=False
    )
    if done.returncode > 1:
        raise WrongError(done.stderr.strip().splitlines()[-1])
    return list(json.loads(done.stdout)["pods"])


def judge(what: str, pods: list[Object], reason: str | None) -> str:
    stuck = [str(it["message"]) for it in pods if it["startedAt"] is None]
    if not pods:
        raise WrongError(f"there are no {what}")
    if reason and not stuck:
        raise WrongError(f"all {what} run, and some should not")
    if unexpected := [it for it in stuck if not reason or reason not in it]:
        raise WrongError(f"one of the {what} never runs: {unexpected[0]}")
    return f"{len(pods) - len(stuck)} of {len(pods)} {what} run"


def check(binary: Path, folder: Path) -> str:
    """Says what ran."""
    files = [folder / "setup", folder / "added.yaml"]
    probes = simulate(binary, *files)
    if (folder / "EXPECT").exists():
        expected = int((folder / "EXPECT").read_text().split()[0])
        if (at_once := sum(it["startedAt"] == 0 for it in probes)) != expected:
            raise WrongError(f"{at_once} pods start at once, and with Kueue {expected} do")
        found = [f"{at_once} pods start at once"]
    else:
        found = [judge("probes", probes, STUCK_PROBES.get(folder.name))]
    if (folder / "jobs").exists():
        known = {(it["namespace"], it["name"]) for it in probes}
        pods = simulate(binary, *files, folder / "jobs")
        own = [it for it in pods if (it["namespace"], it["name"]) not in known]
        found.append(judge("pods of its jobs", own, STUCK_JOBS.get(folder.name)))
    return ", and ".join(found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folders = sorted(it for it in parser.parse_args().folder.iterdir() if it.is_dir())
    binary, right = controller.build("build"), 0
    for folder in folders:
        try:
            print(f"right  {folder.name}: {check(binary, folder)}")
            right += 1
        except WrongError as error:
            print(f"WRONG  {folder.name}: {error}")
    print(f"{right} of {len(folders)} run rightly, and {LEAST_RIGHT} must")
    return 0 if right >= LEAST_RIGHT else 1


if __name__ == "__main__":
    run_script(main)
