"""Outages that outlast Kueue's waitForPodsReady, so that it evicts pods that did nothing wrong."""

import contextlib

from ...referee import condition, holds_quota
from ..scene import Scene, is_starting
from ..stage import READY_SECONDS
from .placement import backlog, mixed_pools


def cordon_past_ready(scene: Scene) -> None:
    mixed_pools(scene)
    scene.nodes.set_cordons(True)
    pods = backlog(scene)
    released = scene.released()
    _wait_for_evictions(scene, released)
    scene.endure(5)
    # A pod that has just got its node needs a moment to start.
    scene.kubelets_start_pods = False
    scene.nodes.set_cordons(False)
    scene.wait("nodes", lambda: sum(map(is_starting, scene.pods().values())) == len(released))
    scene.endure(2)
    scene.kubelets_start_pods = True
    scene.run_to_completion(*pods, seconds=60)


def kueue_stopped(scene: Scene) -> None:
    pods = _starting_pods(scene)
    with contextlib.ExitStack() as until_evicted:
        with scene.outage():
            _start(scene, pods)
            scene.endure(READY_SECONDS)
            # Once Kueue is back, Tollgate's next try races with the eviction. Make it lose.
            until_evicted.enter_context(scene.stage.tollgate_frozen())
        _wait_for_evictions(scene, pods)
    _run_on(scene, pods)


def tollgate_stopped(scene: Scene) -> None:
    pods = _starting_pods(scene)
    with scene.outage():
        _start(scene, pods)
        _wait_for_evictions(scene, pods)
    _run_on(scene, pods)


def _starting_pods(scene: Scene) -> list[str]:
    """They have nodes, and are not yet Ready."""
    scene.queue(amd=4, arm=4)
    scene.nodes.add("amd")
    scene.nodes.add("arm", "arm64")
    # On a busy machine, a cold start could use up the time that the pods below have.
    scene.run_to_completion(scene.submit("before"))
    scene.kubelets_start_pods = False
    pods = [scene.submit(f"{arch}-{it}", arch) for it in range(3) for arch in ("amd64", "arm64")]
    scene.wait("nodes", lambda: sum(map(is_starting, scene.pods().values())) == len(pods))
    return pods


def _start(scene: Scene, pods: list[str]) -> None:
    scene.kubelets_start_pods = True
    scene.wait_until_running(*pods)


def _wait_for_evictions(scene: Scene, pods: list[str]) -> None:
    def is_evicted(pod: str) -> bool:
        return any(condition(it, "Evicted") for it in scene.workloads(pod))

    scene.wait("Kueue to evict the Workloads", lambda: all(map(is_evicted, pods)))


def _run_on(scene: Scene, pods: list[str]) -> None:
    def is_charged(pod: str) -> bool:
        return any(
            holds_quota(it) and condition(it, "PodsReady") and not condition(it, "Evicted")
            for it in scene.workloads(pod)
        )

    scene.wait("the pods to be charged again", lambda: all(map(is_charged, pods)), seconds=60)
    scene.run_to_completion(scene.submit("after"), *pods)
