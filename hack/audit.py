#!/usr/bin/env python3
"""Judges the dependencies by deny.toml."""

import argparse
import subprocess

from sandbox import ROOT, tools
from sandbox.processes import run_script


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--offline", action="store_true", help="skip the advisories, which come from GitHub"
    )
    offline = parser.parse_args().offline
    checks = ["bans", "licenses", "sources"] + ([] if offline else ["advisories"])
    command = [str(tools.program("cargo-deny")), "--locked", "check", *checks]
    subprocess.run(command, cwd=ROOT, check=True)
    if offline:
        print("Not checked: security advisories and yanked crates. `make audit` checks those too.")
    return 0


if __name__ == "__main__":
    run_script(main)
