"""Plays scenarios side by side, where they need the same settings of Kueue."""

import inspect
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from types import ModuleType

from sandbox import SandboxError
from sandbox.kubectl import Object

from .run import Diverged, Run, Stage

RUNS_AT_ONCE = 32
Scenario = Callable[[Run], None]


def scenarios_in(*modules: ModuleType) -> dict[str, Scenario]:
    """Every public function that they define, so that none can be left off a list."""
    return {
        name.replace("_", "-"): function
        for module in modules
        for name, function in vars(module).items()
        if inspect.isfunction(function) and inspect.getmodule(function) is module
        if not name.startswith("_")
    }


@dataclass
class Round:
    settings: Object
    scenarios: dict[str, Scenario]


@dataclass
class Result:
    """Of one scenario, by side."""

    name: str
    runs: dict[str, Run]
    errors: dict[str, str] = field(default_factory=dict)
    seconds: float = 0


def play(stage: Stage, round_: Round, sides: list[str]) -> Iterator[Result]:
    stage.cluster.configure(round_.settings)
    threads = ThreadPoolExecutor(RUNS_AT_ONCE)
    try:
        under_way = []
        for name, scenario in round_.scenarios.items():
            result = Result(name, {side: Run(stage, name, side) for side in sides})
            under_way.append((result, [threads.submit(_run, scenario, result, it) for it in sides]))
        for result, futures in under_way:
            while wait(futures, timeout=1).not_done:
                for cluster in filter(None, (stage.cluster, stage.worker)):
                    cluster.check()
            yield result
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _run(scenario: Scenario, result: Result, side: str) -> None:
    run, start = result.runs[side], time.monotonic()
    try:
        try:
            run.open()
            scenario(run)
        finally:
            result.seconds = max(result.seconds, time.monotonic() - start)
            for space in run.spaces:
                space.close()
    except Diverged:
        pass
    except SandboxError as error:
        result.errors[side] = str(error)
    except Exception:
        result.errors[side] = traceback.format_exc()
