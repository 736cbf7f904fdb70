"""Installs programs from conda-forge and PyPI into the ignored .cache folder."""

import re
import subprocess
import sys
from pathlib import Path

from . import CACHE

TOOLS = CACHE / "tools"


def _once(folder: Path, *commands: list[str | Path]) -> Path:
    """Runs the commands unless an earlier run finished them, and returns the programs' folder."""
    done = folder / ".complete"
    if not done.exists():
        print(f"Installing {folder.name} into {TOOLS}", file=sys.stderr, flush=True)
        for command in commands:
            subprocess.run(command, check=True, stdout=sys.stderr)
        done.touch()
    return folder / "bin"


def _folder(packages: tuple[str, ...]) -> Path:
    return TOOLS / re.sub(r"[=\[]+", "-", "_".join(packages)).replace("]", "")


def from_pypi(*packages: str) -> Path:
    folder = _folder(packages)
    pip: list[str | Path] = [folder / "bin/pip", "install", "--quiet", "--no-compile", *packages]
    return _once(folder, [sys.executable, "-m", "venv", "--clear", folder], pip)


def from_conda_forge(*packages: str) -> Path:
    python = from_pypi("py-rattler==0.30.0") / "python"
    installer = Path(__file__).with_name("conda_install.py")
    folder = _folder(packages)
    return _once(folder, [python, "-I", installer, folder, TOOLS / "downloads", *packages])


def kubernetes(version: str) -> Path:
    """The servers, and a kubectl of the same version."""
    return from_conda_forge(f"kubernetes-server={version}", f"kubernetes-client={version}")


def program(name: str) -> Path:
    versions = {
        "actionlint": "1.7",
        "cargo-deny": "0.19",
        "crane": "0.21",
        "etcd": "3.4",
        "helm": "4",
        "kind": "0.31",
        "kustomize": "5",
        "nginx": "1",
        "openssl": "3",
        "oras": "1.2",
        "prometheus": "2",
        "shellcheck": "0.11",
    }
    package = f"kubernetes-{name}" if name in ("helm", "kind") else name
    return from_conda_forge(f"{package}={versions[name]}") / name
