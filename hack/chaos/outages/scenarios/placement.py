"""Released pods that get no node, under a short --placement-timeout."""

from typing import Any

from sandbox.kubectl import Object

from .. import objects
from ..scene import Scene

TIMEOUT_SECONDS = 2
# Well past the timeout and the few seconds that Tollgate may take to act on it.
OUTAGE_SECONDS = 12


def mixed_pools(scene: Scene) -> None:
    scene.queue(amd=1, arm=1)
    scene.nodes.add("amd")
    scene.nodes.add("arm", "arm64")


def backlog(scene: Scene, **spec: Any) -> list[str]:
    """Three times the quota of `mixed_pools`. It returns once that quota is in use."""
    pods = [
        scene.submit(f"{architecture}-{serial}", architecture, gated=serial == 1, **spec)
        for serial in range(3)
        for architecture in ("amd64", "arm64")
    ]
    scene.wait("two releases", lambda: len(scene.released()) >= 2)
    return pods


def cordon(scene: Scene) -> None:
    mixed_pools(scene)
    scene.nodes.set_cordons(True)
    pods = backlog(scene)
    scene.endure(OUTAGE_SECONDS)
    scene.nodes.set_cordons(False)
    scene.run_to_completion(*pods)


def empty_pool(scene: Scene) -> None:
    """A stock-out: the pods must be released, as an autoscaler sees no other demand."""
    scene.queue(amd=2)
    pods = [scene.submit(f"pod-{it}") for it in range(6)]
    scene.wait("two releases", lambda: len(scene.released()) >= 2)
    scene.endure(OUTAGE_SECONDS)
    scene.nodes.add("amd")
    scene.run_to_completion(*pods)


def scheduler_stopped(scene: Scene, **spec: Any) -> None:
    """The scheduler never saw one released pod, and refused the other before its release."""
    mixed_pools(scene)
    scene.wait_until_running(scene.submit("running"))
    scene.submit("early", **spec)
    _wait_until_refused(scene, "early")
    with scene.outage():
        scene.run_to_completion("running")
        scene.wait("early to be released", lambda: "early" in scene.released())
        pods = backlog(scene, **spec)
        scene.endure(OUTAGE_SECONDS)
    scene.run_to_completion("early", *pods)


def scheduler_stopped_volumes(scene: Scene) -> None:
    """Tollgate cannot tell for itself whether a pod with a volume fits a node."""
    scheduler_stopped(scene, volumes=[_volume(scene)])


def scheduler_stopped_uncordon(scene: Scene, **spec: Any) -> None:
    """The scheduler refused the released pod, and is not there to see the cordon lifted."""
    scene.queue(amd=1)
    scene.nodes.add("amd")
    scene.nodes.set_cordons(True)
    _wait_until_refused(scene, scene.submit("refused", gated=True, **spec))
    waiting = [scene.submit(f"waiting-{it}") for it in range(2)]
    with scene.outage():
        scene.nodes.set_cordons(False)
        scene.endure(OUTAGE_SECONDS)
    scene.run_to_completion("refused", *waiting)


def scheduler_stopped_uncordon_volumes(scene: Scene) -> None:
    scheduler_stopped_uncordon(scene, volumes=[_volume(scene)])


def _volume(scene: Scene) -> Object:
    scene.stage.kubectl.apply(*objects.volume_and_claim(scene.name, "data"))
    return {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}


def _wait_until_refused(scene: Scene, pod: str) -> None:
    def is_refused() -> bool:
        conditions = scene.pods().get(pod, {}).get("status", {}).get("conditions", [])
        return any(it.get("reason") == "Unschedulable" for it in conditions)

    scene.wait(f"the scheduler to refuse {pod}", is_refused)


def unplaceable(scene: Scene) -> None:
    """The one deletion that is right, and only once a pod that could run needs the quota."""
    scene.queue(amd=5)
    scene.nodes.add("amd", cpu=4)
    scene.wait_until_running(scene.submit("filler", cpu=2))
    scene.submit("large", cpu=3, resubmit=True)
    scene.wait("large to be released", lambda: "large" in scene.released())
    first = scene.uid("large")
    scene.endure(OUTAGE_SECONDS / 2)
    scene.wait_until_running(scene.submit("small"))

    selector = f"involvedObject.uid={first},reason=PlacementTimeout"
    events = f"/api/v1/namespaces/{scene.name}/events?fieldSelector={selector}"
    scene.wait("a PlacementTimeout Event", lambda: scene.client.require("GET", events)["items"])
    scene.wait("large to come back", lambda: scene.uid("large") not in (None, first))
    scene.run_to_completion("filler", "small", "large")


def fragmentation(scene: Scene) -> None:
    """The large pod fits the quota, but each node of the fixed pool lacks one CPU for it."""
    scene.queue(amd=6, fixed=True)
    nodes = [scene.nodes.add("amd", cpu=4) for _ in range(2)]
    fillers = [
        scene.submit(f"filler-{serial}", nodeSelector={"kubernetes.io/hostname": node.name})
        for serial, node in enumerate(nodes)
    ]
    scene.wait_until_running(*fillers)
    scene.submit("large", cpu=4)
    scene.wait(
        "large to wait for room, without quota",
        lambda: scene.reason("large") == "NoRoom" and not scene.has_quota("large"),
    )
    scene.run_to_completion(*(scene.submit(f"small-{it}") for it in range(2)))
    scene.endure(OUTAGE_SECONDS / 2)
    scene.run_to_completion(fillers[0], "large")
