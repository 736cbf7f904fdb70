"""Pods that may run only for so long."""

from ..objects import LIMIT, group, label
from ..run import Run
from ..view import GONE, RUNS, WAITS, time_limit_is

LIMIT_SECONDS = 15


def _is_stopped_in_time(run: Run, pods: str) -> None:
    limit = time_limit_is("a", LIMIT_SECONDS)
    run.expect("started", {pods: RUNS}, limit, cpus=len(pods.split()), hold=0)
    run.expect("out of time", {pods: GONE}, cpus=0, after=LIMIT_SECONDS)


def time_limit(run: Run) -> None:
    run.queue(1)
    run.submit("a", label(LIMIT, LIMIT_SECONDS))
    _is_stopped_in_time(run, "a")


def time_limit_of_a_group(run: Run) -> None:
    run.queue(2)
    run.submit("a b", group(2), label(LIMIT, LIMIT_SECONDS))
    _is_stopped_in_time(run, "a b")


def time_limit_edited_while_waiting(run: Run) -> None:
    run.queue(0)
    run.submit("a", label(LIMIT, 3600))
    run.expect("queued", {"a": WAITS}, time_limit_is("a", 3600), cpus=0)
    run.edit("a", label(LIMIT, LIMIT_SECONDS))
    run.expect("edited", {"a": WAITS}, time_limit_is("a", LIMIT_SECONDS), cpus=0)
    run.set_quota(1)
    _is_stopped_in_time(run, "a")
