"""Quota that is taken away, or that its pod is not allowed to use."""

from .. import objects
from ..rounds import Skipped
from ..scene import Scene
from .placement import mixed_pools


def drained_queue(scene: Scene) -> None:
    def set_stop_policy(policy: str) -> None:
        patch = [{"op": "add", "path": "/spec/stopPolicy", "value": policy}]
        scene.client.require("PATCH", f"/apis/{scene.stage.api}/clusterqueues/{scene.name}", patch)

    mixed_pools(scene)
    pods = [scene.submit(it, it, resubmit=True, gated=it == "arm64") for it in ("amd64", "arm64")]
    scene.wait_until_running(*pods)
    drained = {scene.uid(it) for it in pods}
    scene.truth.asked_to_go |= set(pods)
    set_stop_policy("HoldAndDrain")
    scene.wait("the queue to drain", lambda: not drained & {scene.uid(it) for it in pods})
    scene.truth.asked_to_go.clear()
    set_stop_policy("None")
    scene.run_to_completion(*pods)


def refused_release(scene: Scene) -> None:
    if scene.stage.minor < 30:
        raise Skipped("ValidatingAdmissionPolicy needs Kubernetes 1.30")
    scene.queue(amd=1)
    scene.nodes.add("amd")
    scene.stage.kubectl.apply(*objects.policy_against_release(scene.name, ["probe", "refused"]))

    # A policy takes a moment to come into force. The probe is in no queue.
    scene.truth.images["probe"] = image = scene.registry.push("probe", "s390x")
    probe = objects.pod("probe", image, 1, False, {}) | {"metadata": {"name": "probe"}}
    scene.client.require("POST", scene.pods_path, probe)
    path = f"{scene.pods_path}/probe?dryRun=All"
    patch = [{"op": "add", "path": "/spec/tolerations/-", "value": {"operator": "Exists"}}]
    scene.wait("the policy to refuse", lambda: not scene.client.send("PATCH", path, patch))

    scene.submit("refused")
    scene.wait("refused to be told so", lambda: scene.reason("refused") == "WriteRefused")
    scene.wait_until_running(scene.submit("next"))
    scene.stage.kubectl("delete", "validatingadmissionpolicybinding", scene.name)
    # Its back-off has to pass.
    scene.run_to_completion("next", "refused", seconds=60)
