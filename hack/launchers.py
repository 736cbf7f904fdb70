#!/usr/bin/env python3
"""Runs real launchers with the settings of docs/recipes.md, on a local cluster."""

import argparse
import sys
from pathlib import Path

from recipes import airflow, dask, isolation, jupyterhub, parsl, spark
from recipes.stage import Launcher, Stage
from sandbox import CACHE, SandboxError, builds, cluster, control_plane, tools
from sandbox.kueue import Kueue
from sandbox.processes import Servers, run_script

LAUNCHERS: dict[str, Launcher] = {
    "airflow": airflow,
    "jupyterhub": jupyterhub,
    "spark": spark,
    "dask": dask,
    "parsl": parsl,
}
# Spark's client asks for streamed lists, which the API server cannot serve from etcd 3.4.
API_FLAGS = ["--feature-gates=WatchList=false"]


def passes(name: str, binary: Path, kueue: Kueue | None) -> bool:
    """Each launcher gets a cluster of its own, so that what one leaves cannot fail the next."""
    print(name, flush=True)
    servers = Servers(CACHE / "launchers" / name)
    try:
        started = cluster.start(
            servers, binary, install_kueue=kueue.start if kueue else None, api_flags=API_FLAGS
        )
        with Stage(servers, started) as stage:
            for step in LAUNCHERS[name].play(stage):
                print(f"  ok  {step}", flush=True)
    except SandboxError as error:
        print(f"  FAILED: {error}", flush=True)
        return False
    finally:
        servers.stop_all()
    return True


def main() -> int:
    names = list(LAUNCHERS)
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Launchers: {', '.join(names)}")
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="NAME", help="run only these"
    )
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    builds.add_options(parser)
    options = parser.parse_args()
    kueue = Kueue.from_environment()
    if kueue and kueue.api_version() != "v1beta2":
        raise SandboxError("the recipes are written for Kueue 0.15 and later")
    binary = builds.chosen(options)

    if not options.isolated:
        # Nothing can be downloaded once the network is gone.
        tools.kubernetes(control_plane.NEWEST)
        for program in ("crane", "etcd", "openssl"):
            tools.program(program)
        for name in options.only:
            LAUNCHERS[name].install()
        again = "--isolated", f"--binary={binary}", "--only", *options.only
        return isolation.run(sys.executable, __file__, *again)

    isolation.raise_loopback()
    print(f"Kubernetes {control_plane.NEWEST}, {kueue or 'the embedded admitter'}", flush=True)
    failed = [name for name in options.only if not passes(name, binary, kueue)]
    print(f"{len(options.only) - len(failed)} of {len(options.only)} launchers passed.")
    return int(bool(failed))


if __name__ == "__main__":
    run_script(main)
