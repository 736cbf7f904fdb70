"""A registry that answers, but not at once. No pod may be let through for lack of patience."""

from concurrent.futures import ThreadPoolExecutor

from sandbox import SandboxError

from ..scene import Scene


def slow_registry(scene: Scene) -> None:
    """So many images that the last wait longer for their turn than for a silent registry."""
    _set_up(scene)
    scene.registry.delay = 0.5
    _flood(scene, 200)


def throttled(scene: Scene, images: int = 40) -> None:
    _set_up(scene)
    scene.registry.requests_a_second = 20
    _flood(scene, images)


def throttled_retry_after(scene: Scene) -> None:
    """Each pause is short, but together they outlast a look-up's time limit."""
    scene.registry.retry_after = 2
    throttled(scene, 60)


def _set_up(scene: Scene) -> None:
    """Any impossible pod that got a Workload would preempt this one."""
    scene.queue(amd=1)
    scene.nodes.add("amd")
    scene.wait_until_running(scene.submit("bystander", priorityClassName="low"))


def _flood(scene: Scene, count: int) -> None:
    def submit(serial: int) -> str:
        """Most are gated, or the scheduler would be busy refusing them in every other scenario."""
        name, gated = f"arm-{serial}", serial % 10 != 0
        return scene.submit(name, images[serial], gated=gated, priorityClassName="high")

    images = [scene.registry.push(f"arm-{it}", "arm64") for it in range(count)]
    with ThreadPoolExecutor(8) as users:
        pods = list(users.map(submit, range(count)))
    scene.submit("possible", priorityClassName="low")
    scene.wait_until_held(*pods, seconds=90)
    scene.run_to_completion("bystander", "possible")
    if not scene.registry.troubled:
        raise SandboxError("the registry troubled no request")
