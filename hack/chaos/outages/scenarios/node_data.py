"""Gaps in what is known of nodes. Held pods stay held, until a node comes that can run them."""

import time

from sandbox import SandboxError

from ..scene import Scene
from ..truth import Node

GAP_SECONDS = 6
SHORT_GRACE_SECONDS = 4
MODULE = "vfio_pci"


def features_withdrawn(scene: Scene) -> None:
    node = _hold_pods(scene)
    scene.nodes.withdraw_features(node)
    _endure_with_new_pods(scene)
    scene.nodes.publish_features(node)
    _run_on_suitable_nodes(scene)


def node_replaced(scene: Scene) -> None:
    scene.nodes.delete(_hold_pods(scene))
    _endure_with_new_pods(scene)
    scene.submit("possible")
    scene.wait("a release to the empty pool", lambda: "possible" in scene.released())
    replacement = scene.nodes.add("pool", publishes=False)
    scene.run_to_completion("possible")
    scene.endure(GAP_SECONDS / 2)
    scene.nodes.publish_features(replacement)
    _run_on_suitable_nodes(scene)


def features_late(scene: Scene) -> None:
    _hold_pods(scene)
    node = scene.nodes.add("pool", node_class="new", publishes=False)
    _endure_with_new_pods(scene)
    scene.nodes.publish_features(node)
    _run_on_suitable_nodes(scene)


def restart_without_features(scene: Scene) -> None:
    node = _hold_pods(scene)
    scene.nodes.withdraw_features(node)
    _restart(scene)
    scene.nodes.publish_features(node)
    _run_on_suitable_nodes(scene)


def restart_without_nodes(scene: Scene) -> None:
    scene.nodes.delete(_hold_pods(scene))
    _restart(scene)
    _run_on_suitable_nodes(scene)


def grace_ends(scene: Scene) -> None:
    """A pool that stays at zero may come back with other nodes, so it must get to see demand."""
    node = _hold_pods(scene)
    held = set(scene.truth.images)
    scene.truth.unknowable |= held
    start = time.monotonic()
    scene.nodes.delete(node)
    scene.wait("the first release", scene.released)
    # Kubernetes' timestamps are in whole seconds.
    if time.monotonic() - start < SHORT_GRACE_SECONDS - 1:
        raise SandboxError("a held pod was released before the grace had ended")
    scene.wait("every release", lambda: set(scene.released()) == held)


def _hold_pods(scene: Scene) -> Node:
    """Returns the pool's only node, which lacks one pod's module and another's architecture."""
    scene.queue(pool=8)
    node = scene.nodes.add("pool")
    scene.submit("module", scene.registry.push("module", "amd64", MODULE))
    scene.submit("arm", "arm64")
    scene.wait_until_held("module", "arm")
    return node


def _endure_with_new_pods(scene: Scene) -> None:
    scene.endure(GAP_SECONDS / 2)
    new = [scene.submit(f"{it}-new", scene.truth.images[it]) for it in ("module", "arm")]
    scene.wait("the new pods to be told to wait", lambda: all(scene.reason(it) for it in new))
    scene.endure(GAP_SECONDS / 2)


def _restart(scene: Scene) -> None:
    with scene.outage():
        pass
    # A new pod's release shows that Tollgate is at work again.
    scene.submit("possible")
    scene.wait("a release after the restart", lambda: "possible" in scene.released())
    scene.endure(GAP_SECONDS)
    scene.nodes.add("pool")
    scene.run_to_completion("possible")


def _run_on_suitable_nodes(scene: Scene) -> None:
    scene.nodes.add("pool", module=MODULE, node_class="vfio")
    scene.nodes.add("pool", "arm64", node_class="arm")
    scene.run_to_completion(*scene.truth.images)
