"""How a running group changes and ends."""

from sandbox.kubectl import Object

from ..objects import LAST_TRY, SLOW_TO_STOP, UNSCHEDULED, annotation, group, priority, spec
from ..run import Run, differs
from ..view import (
    FAILED,
    GONE,
    RUNS,
    STOPPING,
    SUCCEEDED,
    UNPLACED,
    WAITS,
    Fact,
    condition,
    finished,
    is_listed,
    stop_reason,
    workload_count,
)

RETRIABLE = annotation("retriable-in-group", "true")
SERVING = annotation("pod-group-serving", "true")


def _start(run: Run, *traits: Object) -> None:
    run.queue(2)
    run.submit("a b", group(2), *traits)
    run.expect("started", {"a b": RUNS}, cpus=2)


def _awaits_replacement(verdict: str) -> Fact:
    return condition("a", "WaitingForReplacementPods", verdict)


def group_succeeds(run: Run) -> None:
    _start(run)
    run.submit("next")
    run.report("a", "Succeeded")
    run.expect("reclaimed", {"a": SUCCEEDED, "b next": RUNS}, finished("a", None), cpus=2)
    run.report("b", "Succeeded")
    run.expect("ended", {"a b": SUCCEEDED, "next": RUNS}, finished("a", "Succeeded"), cpus=1)
    run.delete("a b")
    run.expect("deleted", {"next": RUNS}, is_listed("a", False), workload_count(1), cpus=1)


def succeeded_member_deleted(run: Run) -> None:
    _start(run)
    run.report("a", "Succeeded")
    run.expect("reclaimed", {"a": SUCCEEDED, "b": RUNS}, cpus=1)
    run.delete("a")
    run.expect("deleted", {"a": GONE, "b": RUNS}, cpus=1)
    run.report("b", "Succeeded")
    run.expect("it still counts", {"b": SUCCEEDED}, finished("b", "Succeeded"), cpus=0)


def failed_member_replaced(run: Run) -> None:
    _start(run)
    run.report("b", "Failed")
    run.expect("failed", {"a": RUNS, "b": FAILED}, _awaits_replacement("True PodsFailed"), cpus=2)
    run.submit("c", group(2))
    whole = _awaits_replacement("False PodsReady")
    run.expect("replaced", {"a c": RUNS, "b": FAILED}, whole, workload_count(1), cpus=2)
    run.report("a c", "Succeeded")
    run.expect("ended", {"a c": SUCCEEDED, "b": FAILED}, finished("a", "Succeeded"), cpus=0)


def deleted_member_replaced(run: Run) -> None:
    _start(run)
    run.delete("b")
    run.expect("deleted", {"a": RUNS, "b": GONE}, cpus=2)
    run.submit("c", group(2))
    run.expect("replaced", {"a c": RUNS}, is_listed("b", False), cpus=2)


def deleted_member_stays_listed(run: Run) -> None:
    _start(run)
    run.delete("b")
    run.expect(
        "deleted",
        {"a": RUNS, "b": GONE},
        is_listed("b", True),
        cpus=2,
        but=differs("marks", {}, is_listed("b", False)),
    )


def unplaced_member_replaced(run: Run) -> None:
    run.queue(2)
    run.submit("a", group(2))
    run.submit("b", group(2), UNSCHEDULED)
    run.expect("half placed", {"a": RUNS, "b": UNPLACED}, cpus=2)
    run.delete("b")
    run.submit("c", group(2))
    run.expect("replaced", {"a c": RUNS, "b": GONE}, cpus=2)


def replacement_of_another_size(run: Run) -> None:
    _start(run)
    run.report("b", "Failed")
    run.submit("c", group(2), cpu=2)
    run.expect("not started", {"a": RUNS, "b": FAILED, "c": WAITS}, cpus=2, hold=3)


def all_members_fail(run: Run) -> None:
    _start(run)
    run.report("a b", "Failed")
    ended = differs("ended-group", {}, finished("a", "Failed"), cpus=0)
    run.expect("failed", {"a b": FAILED}, finished("a", None), cpus=2, but=ended)
    run.submit("c d", group(2))
    run.expect("replaced", {"a b": FAILED, "c d": RUNS}, cpus=2)


def all_members_of_a_retriable_group_fail(run: Run) -> None:
    _start(run, RETRIABLE)
    run.submit("other")
    run.report("a b", "Failed")
    run.expect("failed", {"a b": FAILED, "other": WAITS}, finished("a", None), cpus=2)
    run.submit("c d", group(2), RETRIABLE)
    run.expect("replaced", {"a b": FAILED, "c d": RUNS, "other": WAITS}, cpus=2)


def last_member_fails(run: Run) -> None:
    _start(run)
    run.report("a", "Succeeded")
    run.report("b", "Failed")
    ended = differs("ended-group", {}, cpus=0)
    run.expect("failed", {"a": SUCCEEDED, "b": FAILED}, cpus=1, but=ended)
    run.submit("c", group(2))
    run.expect("replaced", {"a": SUCCEEDED, "b": FAILED, "c": RUNS}, cpus=1)
    run.report("c", "Succeeded")
    run.expect("ended", {"a c": SUCCEEDED, "b": FAILED}, finished("c", "Succeeded"), cpus=0)


def all_members_fail_on_their_last_try(run: Run) -> None:
    _start(run, LAST_TRY)
    run.report("a", "Failed")
    run.expect("one failed", {"a": FAILED, "b": RUNS}, finished("a", None), cpus=2)
    run.report("b", "Failed")
    failed = differs("reasons", {}, finished("a", "Failed"))
    run.expect("both failed", {"a b": FAILED}, finished("a", "Succeeded"), cpus=0, but=failed)


def replacement_is_the_last_try(run: Run) -> None:
    _start(run)
    run.report("b", "Failed")
    run.submit("c", group(2), LAST_TRY)
    run.expect("replaced", {"a c": RUNS, "b": FAILED}, cpus=2)
    run.report("a", "Succeeded")
    run.report("c", "Failed")
    run.expect("ended", {"a": SUCCEEDED, "b c": FAILED}, cpus=0)


def all_members_deleted(run: Run) -> None:
    _start(run)
    run.delete("a b")
    run.expect("deleted", {"a b": GONE}, cpus=2, but=differs("ended-group", {}, cpus=0))


def serving_group(run: Run) -> None:
    _start(run, SERVING)
    run.report("a", "Succeeded")
    run.expect("nothing is reclaimed", {"a": SUCCEEDED, "b": RUNS}, cpus=2, hold=3)
    run.report("b", "Succeeded")
    run.expect("it never ends", {"a b": SUCCEEDED}, finished("a", None), cpus=2, hold=3)


def serving_member_replaced(run: Run) -> None:
    """As with a StatefulSet's pod, which exits cleanly and comes back under its name."""
    _start(run, SERVING)
    run.report("b", "Succeeded")
    run.edit("b", {"metadata": {"finalizers": None}})
    run.delete("b")
    run.expect("deleted", {"a": RUNS, "b": GONE}, is_listed("b", False), cpus=2)
    run.submit("b", group(2), SERVING)
    run.expect("replaced", {"a b": RUNS}, workload_count(1), cpus=2)


def group_preempted(run: Run) -> None:
    _start(run, priority("low"), SLOW_TO_STOP)
    run.submit("high", priority("high"))
    why = stop_reason("a", "WorkloadEvictedDueToPreempted")
    shorter = differs("reasons", {}, stop_reason("a", "Preempted"))
    run.expect("stopping", {"a b": STOPPING, "high": WAITS}, why, cpus=2, but=shorter)
    run.report("a", "Failed")
    run.expect("one has stopped", {"b": STOPPING, "high": WAITS}, cpus=2)
    run.report("b", "Failed")
    run.expect("both have", {"high": RUNS}, cpus=1)
    run.submit("c d", group(2), priority("low"))
    run.expect("queued again", {"high": RUNS, "c d": WAITS}, cpus=1)
    run.report("high", "Succeeded")
    run.expect("started again", {"high": SUCCEEDED, "c d": RUNS}, cpus=2)


def preempted_group_keeps_its_place(run: Run) -> None:
    _start(run, priority("low"))
    run.submit("high", priority("high"), cpu=2)
    run.expect("preempted", {"high": RUNS}, cpus=2)
    run.submit("later", priority("low"), cpu=2)
    run.expect("another waits", {"high": RUNS, "later": WAITS}, cpus=2)
    run.submit("c d", group(2), priority("low"))
    run.expect("queued again", {"high": RUNS, "c d later": WAITS}, cpus=2)
    run.report("high", "Succeeded")
    last = differs("new-run", {"c d": WAITS, "later": RUNS})
    run.expect("first in line", {"high": SUCCEEDED, "c d": RUNS, "later": WAITS}, cpus=2, but=last)


def preempted_group_keeps_its_successes(run: Run) -> None:
    _start(run, priority("low"))
    run.report("a", "Succeeded")
    run.expect("reclaimed", {"a": SUCCEEDED, "b": RUNS}, cpus=1)
    run.submit("high", priority("high"), cpu=2)
    run.expect("preempted", {"a": SUCCEEDED, "b": GONE, "high": RUNS}, cpus=2)
    run.report("high", "Succeeded")
    run.expect("no quota without pods", {"a high": SUCCEEDED}, cpus=0)
    run.submit("c", group(2), priority("low"))
    run.expect("only the rest runs", {"a high": SUCCEEDED, "c": RUNS}, cpus=1)


def group_deactivated(run: Run) -> None:
    _start(run)
    run.edit_workload("a", spec(active=False))
    run.expect("stopped", {"a b": GONE}, cpus=0)
    run.submit("c d", group(2))
    afresh = differs("new-run", {"c d": RUNS}, cpus=2)
    run.expect("replacements wait", {"c d": WAITS}, cpus=0, but=afresh, hold=3)
    run.edit_workload("c", spec(active=True))
    run.expect("active again", {"c d": RUNS}, cpus=2)


def group_workload_deleted(run: Run) -> None:
    _start(run)
    run.report("a", "Succeeded")
    run.expect("reclaimed", {"a": SUCCEEDED, "b": RUNS}, cpus=1)
    run.delete_workload("b")
    again = differs("deleted-workload", {"a": SUCCEEDED, "b": RUNS}, workload_count(1), cpus=1)
    run.expect("deleted", {"a b": GONE}, workload_count(0), cpus=0, but=again)
