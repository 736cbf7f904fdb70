"""Tollgate is killed, and comes back to a registry that cannot tell it what it knew."""

from dataclasses import dataclass

from ..scene import Scene

BLIP_SECONDS = 3
# Longer than Tollgate waits for a silent registry.
OUTAGE_SECONDS = 22
# A look-up takes several requests, so it outlasts --registry-timeout.
SLOW_SECONDS = 4


@dataclass
class Line:
    """One pod has the only quota that the waiting ones can use. No node can run the held ones."""

    running: str
    waiting: list[str]
    held: list[str]


def restart_flavors_blip(scene: Scene) -> None:
    _blip(scene, _flavors(scene))


def restart_flavors_down(scene: Scene) -> None:
    _long_outage(scene, _flavors(scene))


def restart_flavors_slow(scene: Scene) -> None:
    _long_outage(scene, _flavors(scene), delay=SLOW_SECONDS)


def restart_classes_blip(scene: Scene) -> None:
    _blip(scene, _classes(scene))


def restart_classes_down(scene: Scene) -> None:
    _long_outage(scene, _classes(scene))


def restart_classes_slow(scene: Scene) -> None:
    _long_outage(scene, _classes(scene), delay=SLOW_SECONDS)


def restart_artifact_down(scene: Scene) -> None:
    """The spec is in the registry too, so these pods may have to wait for its return."""
    scene.queue(plain=8, vfio=1)
    scene.nodes.add("plain")
    scene.nodes.add("vfio", module="vfio_pci")
    line = _line_up(scene, ("amd64", "vfio_pci"), ("amd64", "nvidia"))
    _restart(scene, line)
    scene.endure(OUTAGE_SECONDS)
    _recover(scene, line)


def _flavors(scene: Scene) -> Line:
    """The wrong flavor comes first, and has quota to spare."""
    scene.queue(amd=8, arm=1)
    scene.nodes.add("amd")
    scene.nodes.add("arm", "arm64")
    return _line_up(scene, ("arm64", None), ("s390x", None))


def _classes(scene: Scene) -> Line:
    """Steering cannot help within one flavor: all rests on the release."""
    scene.queue(mixed=1)
    scene.nodes.add("mixed", node_class="amd")
    scene.nodes.add("mixed", "arm64", node_class="arm")
    return _line_up(scene, ("arm64", None), ("s390x", None))


def _line_up(
    scene: Scene, possible: tuple[str, str | None], impossible: tuple[str, str | None]
) -> Line:
    def submit(name: str, needs: tuple[str, str | None], gated: bool = False) -> str:
        return scene.submit(name, scene.registry.push(name, *needs), gated=gated)

    running = submit("running", possible)
    scene.wait_until_running(running)
    waiting = [submit(f"waiting-{it}", possible, gated=it % 2 == 1) for it in range(4)]
    held = [submit(f"held-{it}", impossible, gated=it == 1) for it in range(2)]
    scene.wait("the Workloads", lambda: all(scene.workloads(it) for it in waiting))
    scene.wait_until_held(*held)
    return Line(running, waiting, held)


def _blip(scene: Scene, line: Line) -> None:
    _restart(scene, line)
    scene.endure(BLIP_SECONDS)
    _recover(scene, line)


def _long_outage(scene: Scene, line: Line, delay: float = 0) -> None:
    """The waiting pods' platforms were known, so they run without the registry."""
    _restart(scene, line, delay)
    scene.endure(OUTAGE_SECONDS)
    scene.run_to_completion(*line.waiting)
    _recover(scene, line)


def _restart(scene: Scene, line: Line, delay: float = 0) -> None:
    """Then it frees the quota, so that one pod is admitted while the registry is of no use."""
    with scene.outage():
        scene.registry.is_down, scene.registry.delay = not delay, delay
    scene.wait("Tollgate to try the registry", lambda: scene.registry.troubled)
    scene.run_to_completion(line.running)


def _recover(scene: Scene, line: Line) -> None:
    scene.registry.recover()
    scene.run_to_completion(*line.waiting, seconds=60)
    scene.wait_until_held(*line.held, seconds=60)
