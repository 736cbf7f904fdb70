#!/usr/bin/env python3
"""Times the second scheduler from a node gaining a feature to a refused pod's Binding."""

import argparse
import json
import random
import statistics
import time
from collections.abc import Callable
from functools import partial

from chaos.churn import PODS
from chaos.client import Client
from sandbox import CACHE, SandboxError, builds, cluster, controller, registry, scheduler
from sandbox.kubectl import Object
from sandbox.processes import Servers, run_script

ROUNDS = 20
FEATURES = "/apis/nfd.k8s-sigs.io/v1alpha1/namespaces/node-feature-discovery/nodefeatures"
TEST = {"feature": "kernel.loadedmodule", "matchExpressions": {"rdma": {"op": "Exists"}}}
FEATURE = {
    "apiVersion": "nfd.k8s-sigs.io/v1alpha1",
    "kind": "NodeFeature",
    "metadata": {"name": "rdma", "labels": {"nfd.node.kubernetes.io/node-name": "spot"}},
    "spec": {"features": {"flags": {"kernel.loadedmodule": {"elements": {"rdma": {}}}}}},
}


def spec_for(image: str) -> Object:
    rules = [{"name": "rdma", "matchFeatures": [TEST]}]
    return {
        "metadata": {"name": "rdma", "labels": {"tollgate.dev/compatibility-spec": ""}},
        "data": {"images": image, "spec.yaml": json.dumps({"compatibilities": [{"rules": rules}]})},
    }


def pod(name: str, image: str) -> Object:
    spec = {
        "schedulerName": "custom-scheduler",
        "containers": [{"name": "main", "image": image}],
        "nodeSelector": {"tier": "spot"},
        "tolerations": [{"operator": "Exists"}],
    }
    return {"metadata": {"name": name}, "spec": spec}


def until_bound(client: Client, name: str, cause: Callable[[], object]) -> float:
    def is_bound() -> bool:
        return "nodeName" in (client.send("GET", f"{PODS}/{name}") or {}).get("spec", {})

    if is_bound():
        raise SandboxError(f"pod {name} was bound too early")
    started = time.monotonic()
    cause()
    while not is_bound():
        if time.monotonic() > started + 60:
            raise SandboxError(f"pod {name} was never bound")
        time.sleep(0.01)
    return time.monotonic() - started


def measure(client: Client, image: str) -> tuple[list[float], list[float]]:
    client.send("POST", f"/api/v1/namespaces/{controller.NAMESPACE}/configmaps", spec_for(image))
    retried, direct = [], []
    for index in range(ROUNDS):
        time.sleep(0.5)
        client.send("POST", PODS, pod(f"refused-{index}", image))
        # Anywhere in the scheduler's back-off, or after it.
        time.sleep(0.2 + 2 * random.random())
        gain = partial(client.send, "POST", FEATURES, FEATURE)
        retried.append(until_bound(client, f"refused-{index}", gain))
        create = partial(client.send, "POST", PODS, pod(f"direct-{index}", image))
        direct.append(until_bound(client, f"direct-{index}", create))
        client.send("DELETE", f"{FEATURES}/rdma")
    return retried, direct


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    builds.add_options(parser)
    binary, servers = builds.chosen(parser.parse_args()), Servers(CACHE / "retry")
    try:
        local = cluster.start(servers, binary)
        scheduler.start(servers, local.kubectl, binary, local.registry)
        image = registry.push(local.registry, "app", "amd64")
        retried, direct = measure(Client(local.kubectl.kubeconfig), image)
    finally:
        servers.stop_all()
    median, usual = statistics.median(retried), statistics.median(direct)
    print(f"A new pod that passes: median {usual:.3f} s")
    print(f"A refused pod: median {median:.2f} s, worst of {ROUNDS} {max(retried):.2f} s")
    print(f"That median is {median / usual:.0f} times the first")
    return 0


if __name__ == "__main__":
    run_script(main)
