#!/usr/bin/env python3
"""Times how long a standby takes to lead, after SIGTERM and after SIGKILL."""

import argparse
import random
import signal
import statistics
import time

from sandbox import CACHE, SandboxError, builds, cluster
from sandbox.processes import Servers, run_script

ROUNDS = 10


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    builds.add_options(parser)
    binary, servers = builds.chosen(parser.parse_args()), Servers(CACHE / "handover")
    try:
        local = cluster.start(servers, binary).controller
        leader, times = "tollgate", []
        for index, how in enumerate([signal.SIGTERM] * ROUNDS + [signal.SIGKILL]):
            standby = local.start(f"tollgate-{index}")
            # Anywhere in the standby's polling period.
            time.sleep(1 + random.random())
            if standby.leads():
                raise SandboxError("two replicas lead")
            started = time.monotonic()
            servers.stop(leader, how)
            while not standby.leads() and time.monotonic() < started + 60:
                time.sleep(0.01)
            leader = standby.name
            times.append(time.monotonic() - started)
    finally:
        servers.stop_all()
    *terminated, killed = times
    median, worst = statistics.median(terminated), max(terminated)
    print(f"SIGTERM: median {median:.2f} s, worst of {ROUNDS} {worst:.2f} s")
    print(f"SIGKILL: {killed:.1f} s, which is {killed / median:.0f} times that median")
    return 0


if __name__ == "__main__":
    run_script(main)
