"""Groups that are admitted on their first pod."""

from ..objects import FAST, annotation, group, priority
from ..run import Run, differs
from ..view import (
    FAILED,
    GONE,
    RUNS,
    SUCCEEDED,
    WAITS,
    condition,
    finished,
    is_queued,
    pod_sets,
    starting,
)


def fast_admission(run: Run) -> None:
    run.queue(4)
    run.submit("a", group(3), FAST)
    not_yet, absent = starting("a")
    silent = differs("not-ready", {}, absent)
    run.expect("the first starts", {"a": RUNS}, pod_sets("a", [3]), not_yet, cpus=3, but=silent)
    run.submit("b c", group(3), FAST)
    run.expect(
        "the rest join", {"a b c": RUNS}, condition("a", "PodsReady", "True Started"), cpus=3
    )
    run.report("a b c", "Succeeded")
    run.expect("ended", {"a b c": SUCCEEDED}, finished("a", "Succeeded"), cpus=0)


def fast_admission_needs_quota_for_all(run: Run) -> None:
    run.queue(2)
    run.submit("a", group(3), FAST)
    run.expect("too large", {"a": WAITS}, is_queued("a"), cpus=0)
    run.set_quota(3)
    run.expect("fits", {"a": RUNS}, cpus=3)


def fast_admission_of_other_sizes(run: Run) -> None:
    """The Workload has one pod set, and so no place for the executors."""
    run.queue(8)
    run.submit("driver", group(3), FAST, cpu=2)
    run.expect("the driver starts", {"driver": RUNS}, cpus=6)
    run.submit("x y", group(3), FAST)
    they_fit = differs("fast-admission-sizes", {"x y": RUNS})
    run.expect("the executors do not", {"driver": RUNS, "x y": WAITS}, cpus=6, but=they_fit, hold=3)


def fast_admission_with_one_role_hash(run: Run) -> None:
    run.queue(8)
    member = group(3), FAST, annotation("role-hash", "spark")
    run.submit("driver", *member, cpu=2)
    run.expect("the driver starts", {"driver": RUNS}, cpus=6)
    run.submit("x y", *member)
    run.expect("all are charged as the driver", {"driver x y": RUNS}, cpus=6)


def fast_admission_with_larger_executors(run: Run) -> None:
    run.queue(4)
    member = group(3), FAST, annotation("role-hash", "spark")
    run.submit("driver", *member)
    run.expect("the driver starts", {"driver": RUNS}, cpus=3)
    run.submit("x y", *member, cpu=4)
    too_large = differs("fast-admission-sizes", {"x y": WAITS})
    run.expect("they run beyond the quota", {"driver x y": RUNS}, cpus=3, but=too_large)


def fast_admission_replaces_a_member(run: Run) -> None:
    run.queue(4)
    run.submit("a b", group(2), FAST)
    run.expect("started", {"a b": RUNS}, cpus=2)
    run.report("b", "Failed")
    run.submit("c", group(2), FAST)
    run.expect("replaced", {"a c": RUNS, "b": FAILED}, cpus=2)


def fast_admission_after_preemption(run: Run) -> None:
    run.queue(2)
    run.submit("a", group(2), FAST, priority("low"))
    run.expect("started", {"a": RUNS}, cpus=2)
    run.submit("high", priority("high"))
    run.expect("preempted", {"a": GONE, "high": RUNS}, cpus=1)
    run.report("high", "Succeeded")
    run.expect("no quota without pods", {"high": SUCCEEDED}, cpus=0)
    run.submit("b", group(2), FAST, priority("low"))
    run.expect("started again", {"high": SUCCEEDED, "b": RUNS}, cpus=2)
