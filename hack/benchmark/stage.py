"""A fresh cluster, with whatever is to queue its pods."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from chaos.client import Client
from sandbox import CACHE, cluster, control_plane, registry
from sandbox.controller import Controller
from sandbox.kubectl import Kubectl, Object
from sandbox.kueue import Kueue, exempt_our_pods
from sandbox.processes import Servers

from . import meters, objects
from .load import Load, in_parallel

FEATURES = "/apis/nfd.k8s-sigs.io/v1alpha1/namespaces/node-feature-discovery/nodefeatures"
# By default the scheduler binds 50 pods a second at most, and would be all that is measured.
UNTHROTTLED = "--kube-api-qps=5000", "--kube-api-burst=5000"


@dataclass(frozen=True)
class Contender:
    key: str
    title: str
    admitter: Literal["kueue", "embedded", None]
    # What holds a pod back for Tollgate. Without it, Tollgate does not run.
    hold: Literal["taint", "gate", "check", None]
    # A build of Tollgate to run in place of the one in `Programs`.
    baseline: Path | None = None
    # Whether Kueue's pod webhooks are called for Tollgate's pods, as they are by default.
    has_webhooks: bool = False


PLAIN = Contender("plain", "No queue", None, None)
KUEUES_OWN = Contender("kueue", "Kueue's own", "kueue", None)
# The least that any controller could ask of Kueue: the client creates a Workload beside each pod.
FLOOR = Contender("floor", "Workloads alone", "kueue", None)
TAINT = Contender("taint", "Kueue, by taint", "kueue", "taint")
GATE = Contender("gate", "Kueue, by gate", "kueue", "gate")
EMBEDDED_TAINT = Contender("embedded-taint", "Embedded, by taint", "embedded", "taint")
EMBEDDED_GATE = Contender("embedded-gate", "Embedded, by gate", "embedded", "gate")
WITH_WEBHOOKS = [
    replace(it, key=f"{it.key}-webhooks", title=f"{it.title}, with webhooks", has_webhooks=True)
    for it in (TAINT, GATE)
]
CONTENDERS = [PLAIN, KUEUES_OWN, FLOOR, TAINT, GATE, *WITH_WEBHOOKS, EMBEDDED_TAINT, EMBEDDED_GATE]
JOBS = Contender("jobs", "Without the check", "kueue", None)
CHECKED_JOBS = Contender("checked-jobs", "With the check", "kueue", "check")


def with_baselines(contenders: list[Contender], baseline: Path | None) -> list[Contender]:
    """Follows each contender that runs Tollgate with a copy that runs the baseline build."""
    columns = []
    for contender in contenders:
        columns.append(contender)
        if baseline and contender.hold:
            title = f"{contender.title}, baseline"
            columns.append(replace(contender, title=title, baseline=baseline))
    return columns


@dataclass
class Programs:
    tollgate: Path
    kueue: Kueue | None


@dataclass
class Stage:
    contender: Contender
    servers: Servers
    kubectl: Kubectl
    load: Load
    registry: str
    # The example spec applies to it.
    image: str
    controller: Controller | None

    def pod(self, name: str, queue: str) -> Object:
        is_kueues = self.contender == KUEUES_OWN
        label = "kueue.x-k8s.io/queue-name" if is_kueues else "tollgate.dev/queue"
        labels = {label: queue} if self.contender.admitter else {}
        return objects.pod(name, self.image, labels, self.contender.hold == "gate")

    def add_queue(self, namespace: str, name: str, pods: int) -> None:
        if self.contender.admitter:
            checks = ["images"] if self.contender.hold == "check" else []
            self.kubectl.apply(objects.flavor(), *objects.queue(namespace, name, pods, checks))
            self.kubectl("wait", "--for=condition=Active", f"clusterqueue/{name}", "--timeout=5m")

    def add_nodes(self, count: int, flavors: int = 1) -> None:
        def add(index: int) -> None:
            node = objects.node(index, self.contender.hold == "taint", index * flavors // count)
            self.load.call("POST", "/api/v1/nodes", node)
            # The API server has added a not-ready taint, and no kubelet will lift it.
            path = f"/api/v1/nodes/{objects.node_name(index)}"
            self.load.call("PATCH", path, {"spec": node["spec"]})
            self.load.call("POST", FEATURES, objects.node_feature(index))

        in_parallel(add, range(count))

    def cpu_seconds(self) -> dict[str, float]:
        return {name: meters.cpu_seconds(pid) for name, pid in self.servers.pids().items()}

    def wait_until_quiet(self) -> None:
        """Until the servers together use under a tenth of a core."""

        def is_quiet() -> bool:
            before = sum(self.cpu_seconds().values())
            time.sleep(1)
            return sum(self.cpu_seconds().values()) - before < 0.1

        self.servers.wait_for("the servers to go quiet", is_quiet, 1800)


@contextmanager
def staged(contender: Contender, programs: Programs, folder: str = "bench") -> Iterator[Stage]:
    """It has no nodes yet, and Tollgate is installed but not started."""
    servers = Servers(CACHE / folder)
    servers.reset()
    try:
        kubectl = control_plane.start_api(servers, control_plane.NEWEST)
        address, controller = registry.start(servers), None
        if programs.kueue and contender.admitter == "kueue":
            kueue = replace(
                programs.kueue, pod_integration=contender == KUEUES_OWN, shipped_pace=True
            )
            kueue.start(servers, kubectl)
            has_our_label = contender.hold in ("taint", "gate") or contender == FLOOR
            if has_our_label and not contender.has_webhooks:
                exempt_our_pods(kubectl)
        if contender.hold:
            config = "config" if contender.admitter == "kueue" else "config/embedded"
            if contender.hold == "check":
                config = "config/admission-check"
                kubectl("apply", "-f", "examples/admission-check.yaml")
            binary = contender.baseline or programs.tollgate
            controller = Controller.install(servers, kubectl, binary, config, address)
            # A pod whose images were not really judged then stops the run.
            controller.command.append("--on-unknown=hold")
            kubectl("apply", "-f", "examples/image-compatibility/1-spec.yaml")
        cluster.install_nfd(kubectl)
        control_plane.start_controllers(servers, kubectl, *UNTHROTTLED)
        image = registry.push(address, "examples/ata-tools", "amd64")
        load = Load(Client(kubectl.kubeconfig), servers)
        yield Stage(contender, servers, kubectl, load, address, image, controller)
    finally:
        servers.stop_all()
