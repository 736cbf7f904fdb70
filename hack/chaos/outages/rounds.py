"""Plays scenarios side by side, where they need the same settings and the same server stopped."""

import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field

from sandbox import SandboxError

from .scene import Scene, Stopped
from .stage import TOLLGATE, Stage


class Skipped(Exception):
    """The cluster lacks something that the scenario needs."""


@dataclass
class Round:
    scenarios: list[Callable[[Scene], None]]
    flags: list[str] = field(default_factory=list)
    # The server that `Scene.outage` stops. Every scenario of the round must then call that once.
    stops: str | None = None
    # Whether it needs real Kueue with a short waitForPodsReady, which then stays on.
    waits_for_pods_ready: bool = False


def name_of(scenario: Callable[[Scene], None]) -> str:
    return scenario.__name__.replace("_", "-")


class Play(threading.Thread):
    """One scenario, as it runs and afterwards."""

    def __init__(self, stage: Stage, scenario: Callable[[Scene], None]) -> None:
        super().__init__(name=name_of(scenario), daemon=True)
        self.scenario, self.scene = scenario, Scene(stage, self.name)
        self.error: str | None = None
        self.skipped: str | None = None
        self.seconds = 0.0

    def run(self) -> None:
        start = time.monotonic()
        try:
            try:
                self.scene.open()
                self.scenario(self.scene)
            finally:
                self.seconds = time.monotonic() - start
                self.scene.close()
        except Stopped:
            pass
        except Skipped as reason:
            self.skipped = str(reason)
        except SandboxError as error:
            self.error = str(error)
        except Exception:
            self.error = traceback.format_exc()

    def failures(self) -> list[str]:
        cases: dict[str, list[str]] = {}
        for (rule, pod), detail in self.scene.faults().items():
            cases.setdefault(rule, []).append(f"{pod}: {detail}")
        found = [f"{len(pods)} x {rule}, first {pods[0]}" for rule, pods in cases.items()]
        return found + ([self.error] if self.error else [])


def play(stage: Stage, round_: Round) -> list[Play]:
    plays = [Play(stage, it) for it in round_.scenarios]
    if round_.waits_for_pods_ready:
        if not stage.kueue:
            for it in plays:
                it.skipped = "only real Kueue has waitForPodsReady"
            return plays
        stage.make_kueue_wait_for_pods_ready()
    try:
        stage.start_tollgate(round_.flags, [it.scene.registry.address for it in plays])
        for it in plays:
            it.start()
        _conduct(stage, round_, plays)
    except SandboxError as error:
        # Tollgate's exit spoils only this round. Any other server's ends the run below.
        for it in plays:
            it.error, it.scene.is_called_off = str(error), True
        for it in plays:
            if it.is_alive():
                it.join(60)
    stage.servers.stop(TOLLGATE)
    stage.stopped = None if stage.stopped == TOLLGATE else stage.stopped
    stage.resume()
    stage.check()
    return plays


def _conduct(stage: Stage, round_: Round, plays: list[Play]) -> None:
    """This ends, since every wait of a scenario has a deadline."""
    while playing := [it.scene for it in plays if it.is_alive()]:
        stage.check()
        wishes = [it.wants_outage for it in playing]
        if round_.stops and not stage.stopped and all(wishes):
            stage.stop(round_.stops)
        elif not any(wishes):
            stage.resume()
        time.sleep(0.1)
    stage.resume()
