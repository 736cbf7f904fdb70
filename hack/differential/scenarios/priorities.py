"""Where a Workload's priority comes from, and edits to it."""

from ..objects import group, of_kueue, priority, spec
from ..run import Run
from ..view import GONE, RUNS, SUCCEEDED, WAITS, is_queued, ranks

NEVER_PREEMPTS = spec(preemption={"withinClusterQueue": "Never"})


def priority_sources(run: Run) -> None:
    run.queue(8)
    run.submit("plain")
    run.submit("pod", spec(priorityClassName="urgent"))
    run.submit("both", spec(priorityClassName="urgent"), priority("low"))
    run.submit("a b", group(2), priority("high"))
    run.expect(
        "started",
        {"plain pod both a b": RUNS},
        ranks("plain", "no class 0"),
        ranks("pod", "urgent 500"),
        ranks("both", "low 10"),
        ranks("a", "high 1000"),
        cpus=5,
    )


def priority_class_missing(run: Run) -> None:
    run.queue(1)
    run.submit("a", priority(run.own("late")))
    run.expect("held", {"a": WAITS}, is_queued("a", False), cpus=0)
    late = of_kueue("WorkloadPriorityClass", run.own("late"), {"value": 7})
    run.create("workloadpriorityclasses", late)
    run.expect("found", {"a": RUNS}, ranks("a", "late 7"), cpus=1, after=10)


def priority_raised_while_waiting(run: Run) -> None:
    run.queue(1, NEVER_PREEMPTS)
    run.submit("a")
    run.expect("full", {"a": RUNS}, cpus=1)
    run.submit("b", priority("medium"))
    run.submit("c", priority("low"))
    run.expect("queued", {"a": RUNS, "b c": WAITS}, ranks("c", "low 10"), cpus=1)
    run.edit("c", priority("high"))
    run.expect("raised", {"a": RUNS, "b c": WAITS}, ranks("c", "high 1000"), cpus=1)
    run.report("a", "Succeeded")
    run.expect("it goes first", {"a": SUCCEEDED, "b": WAITS, "c": RUNS}, cpus=1)


def priority_added_while_waiting(run: Run) -> None:
    run.queue(2)
    run.submit("a", priority("low"), cpu=2)
    run.expect("full", {"a": RUNS}, cpus=2)
    run.submit("b c", group(2))
    run.expect("queued", {"a": RUNS, "b c": WAITS}, is_queued("b"), cpus=2)
    run.edit("b c", priority("high"))
    run.expect("it preempts", {"a": GONE, "b c": RUNS}, ranks("b", "high 1000"), cpus=2)


def priority_lowered_while_running(run: Run) -> None:
    run.queue(1)
    run.submit("a", priority("high"))
    run.expect("full", {"a": RUNS}, cpus=1)
    run.edit("a", priority("low"))
    run.expect("lowered", {"a": RUNS}, ranks("a", "low 10"), cpus=1)
    run.submit("b", priority("medium"))
    run.expect("it is preempted", {"a": GONE, "b": RUNS}, cpus=1)


def group_priority_raised_while_running(run: Run) -> None:
    run.queue(2)
    run.submit("a b", group(2), priority("low"))
    run.expect("full", {"a b": RUNS}, cpus=2)
    run.edit("a b", priority("high"))
    run.expect("raised", {"a b": RUNS}, ranks("a", "high 1000"), cpus=2)
    run.submit("c", priority("medium"))
    run.expect("it is safe", {"a b": RUNS, "c": WAITS}, is_queued("c"), cpus=2)


def priority_set_on_the_workload(run: Run) -> None:
    run.queue(0)
    run.submit("a", priority("low"))
    run.expect("queued", {"a": WAITS}, ranks("a", "low 10"), cpus=0)
    run.edit_workload("a", spec(priority=77))
    run.set_quota(1)
    run.expect("it stays", {"a": RUNS}, ranks("a", "low 77"), cpus=1)
