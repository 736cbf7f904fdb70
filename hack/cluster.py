#!/usr/bin/env python3
"""Starts or removes a cluster to play with."""

import argparse
import os
import shlex

from sandbox import CACHE, SandboxError, cluster, control_plane, controller, registry
from sandbox.kueue import Kueue
from sandbox.processes import Servers, run_script


def up(servers: Servers) -> None:
    if any(servers.state.glob("*.pid")):
        raise SandboxError("a cluster is already up; run `make cluster-down` first")
    kueue, binary = Kueue.from_environment(), controller.build("build")
    version = os.environ.get("KUBERNETES_VERSION", control_plane.NEWEST)
    try:
        started = cluster.start(servers, binary, version, kueue.start if kueue else None)
        images = [
            registry.push(started.registry, "examples/ata-tools", "amd64"),
            registry.push(started.registry, "examples/mainframe", "s390x"),
        ]
    except BaseException:
        servers.stop_all()
        raise
    print(f"""Kubernetes {version} is up, with Tollgate and {kueue or "its embedded admitter"}.
Its nodes are stand-ins: pods show as Running, but no container runs.

  export KUBECONFIG={shlex.quote(str(started.kubectl.kubeconfig))}
  export PATH={shlex.quote(f"{started.kubectl.program.parent}:{binary.parent}")}:"$PATH"
  kubectl apply -f examples/queue.yaml -f examples/pod.yaml
  tollgate explain sample-pod

Images: {", ".join(images)}
Logs:   {servers.state}
End it with `make cluster-down`.""")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["up", "down"])
    servers = Servers(CACHE / "cluster")
    if parser.parse_args().action == "up":
        up(servers)
    else:
        servers.remove()
    return 0


if __name__ == "__main__":
    run_script(main)
