#!/usr/bin/env python3
"""Lints the scripts and the GitHub workflow, installing the linters if need be."""

import subprocess

from sandbox import CACHE, ROOT, tools
from sandbox.processes import run_script


def main() -> int:
    python = tools.from_pypi("ruff==0.17.8", "mypy==2.5.0", "py-rattler==0.30.0")
    shellcheck = tools.program("shellcheck")
    for command in (
        [shellcheck, ".ci/run", *ROOT.glob("hack/*.sh"), *ROOT.glob("config/*/*.sh")],
        [
            tools.program("actionlint"),
            f"-shellcheck={shellcheck}",
            *ROOT.glob(".github/workflows/*"),
        ],
        [python / "ruff", "format", "--check", "--no-cache", "hack"],
        [python / "ruff", "check", "--no-cache", "hack"],
        [python / "mypy", "--strict", f"--cache-dir={CACHE}/mypy", "hack"],
    ):
        subprocess.run([str(word) for word in command], cwd=ROOT, check=True)
    return 0


if __name__ == "__main__":
    run_script(main)
