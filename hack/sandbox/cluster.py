"""Puts the parts together."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import control_plane, registry
from .controller import Controller
from .kubectl import Kubectl
from .processes import Servers

HERE = Path(__file__).parent
NODES = ("controllers", "spot", "regular")


@dataclass
class Cluster:
    kubectl: Kubectl
    registry: str
    controller: Controller


def start(
    servers: Servers,
    binary: Path,
    version: str = control_plane.NEWEST,
    install_kueue: Callable[[Servers, Kubectl], None] | None = None,
    api_flags: Sequence[str] = (),
) -> Cluster:
    """Without `install_kueue`, Tollgate runs its embedded admitter."""
    servers.reset()
    kubectl = control_plane.start_api(servers, version, *api_flags)
    address = registry.start(servers)
    if install_kueue:
        install_kueue(servers, kubectl)
    kustomization = "config" if install_kueue else "config/embedded"
    controller = Controller.install(servers, kubectl, binary, kustomization, address)
    start_the_rest(servers, kubectl)
    servers.start("kubelet", sys.executable, "-I", HERE / "kubelet.py", kubectl.kubeconfig, *NODES)
    controller.start()
    return Cluster(kubectl, address, controller)


def start_the_rest(servers: Servers, kubectl: Kubectl) -> None:
    """The scheduler, the controller manager, and nodes with their features."""
    install_nfd(kubectl)
    control_plane.start_controllers(servers, kubectl)
    kubectl("create", "-f", HERE / "stand_in_nodes.yaml")
    kubectl("taint", "nodes", *NODES, "node.kubernetes.io/not-ready-")


def install_nfd(kubectl: Kubectl) -> None:
    kubectl("create", "-f", HERE / "stand_in_nfd.yaml")
    kubectl.wait_for_crds()
