#!/usr/bin/env python3
"""Steps seeded scenarios through real Kueue, and records its answers for the unit tests."""

import argparse
import json

from fidelity_suite.families import FAMILIES
from fidelity_suite.recorder import record
from fidelity_suite.scenario import Scenario
from sandbox import ROOT, SandboxError
from sandbox.kueue import Kueue
from sandbox.processes import run_script

ANSWERS = ROOT / "tests/data/kueue-answers"
REPEATS = 8
AT_ONCE = 120


def batches(family: type[Scenario], seeds: list[int]) -> list[list[int]]:
    """The seeds that can share a cluster."""
    alike: dict[str, list[int]] = {}
    for seed in seeds:
        alike.setdefault(json.dumps(family.configuration(seed)), []).append(seed)
    return [it[at : at + AT_ONCE] for it in alike.values() for at in range(0, len(it), AT_ONCE)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument(
        "--again", type=int, nargs="+", metavar="SEED", help=f"run each {REPEATS} more times"
    )
    options = parser.parse_args()
    kueue, family = Kueue.from_environment(), FAMILIES[options.family]
    if not kueue:
        raise SandboxError("set KUEUE_BINARY and KUEUE_SOURCE")
    seeds = options.again * REPEATS if options.again else list(range(family.count))
    scenarios: list[Scenario] = []
    for batch in batches(family, seeds):
        scenarios += record(kueue, family, batch)
        print(f"Recorded {len(scenarios)} of {len(seeds)}", flush=True)
    path = ANSWERS / f"{options.family}.jsonl"
    lines = path.read_text().splitlines() if options.again else []
    lines += [json.dumps(it.history(), separators=(",", ":")) for it in scenarios]
    histories = sorted(dict.fromkeys(lines), key=lambda it: int(json.loads(it)["seed"]))
    path.write_text("".join(f"{it}\n" for it in histories))
    return 0


if __name__ == "__main__":
    run_script(main)
