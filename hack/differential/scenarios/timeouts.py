"""A short `waitForPodsReady`, and `objectRetentionPolicies`."""

from sandbox.kubectl import Object

from ..objects import FAST, UNREADY, UNSCHEDULED, annotation, group, spec
from ..run import Run, differs
from ..space import checks
from ..view import (
    FAILED,
    GONE,
    RUNS,
    SUCCEEDED,
    UNPLACED,
    WAITS,
    condition,
    workload_annotation,
    workload_count,
    workload_spec,
)

READY_SECONDS, KEPT_SECONDS = 12, 10
OWNER = "example.com/owner"

SETTINGS = {
    "waitForPodsReady": {
        "timeout": f"{READY_SECONDS}s",
        "recoveryTimeout": f"{READY_SECONDS}s",
        "requeuingStrategy": {"backoffLimitCount": 1, "backoffBaseSeconds": 1},
    },
    "objectRetentionPolicies": {
        "workloads": {"afterFinished": "1s", "afterDeactivatedByKueue": f"{KEPT_SECONDS}s"}
    },
    # Without their feature gate, these copy nothing.
    "metrics": {
        "bindAddress": "0",
        "customLabels": [
            {
                "name": "owner",
                "sourceAnnotationKey": OWNER,
                "sourceKind": "Workload",
                "trackedValues": ["ada"],
            }
        ],
    },
}


def ready_in_time(run: Run) -> None:
    run.queue(4)
    run.submit("a")
    run.submit("b c", group(2))
    run.expect("past the timeout", {"a b c": RUNS}, cpus=3, hold=READY_SECONDS + 3)


def never_ready(run: Run) -> None:
    run.queue(1)
    run.submit("a", UNREADY)
    run.expect("started", {"a": RUNS}, cpus=1, hold=0)
    run.expect("evicted", {"a": GONE}, workload_count(0), cpus=0, after=READY_SECONDS)


def never_placed(run: Run) -> None:
    run.queue(1)
    run.submit("a", UNSCHEDULED)
    run.expect("released", {"a": UNPLACED}, cpus=1, hold=0)
    stays = differs("spared", {"a": UNPLACED}, cpus=1)
    run.expect(
        "evicted", {"a": GONE}, cpus=0, but=stays, after=READY_SECONDS, hold=READY_SECONDS + 3
    )


def recovers_in_time(run: Run) -> None:
    run.queue(2)
    run.submit("a b", group(2))
    run.expect("ready", {"a b": RUNS}, condition("a", "PodsReady", "True Started"), cpus=2)
    run.report("b", "Failed")
    run.submit("c", group(2))
    run.expect("replaced", {"a c": RUNS, "b": FAILED}, cpus=2, hold=READY_SECONDS + 3)


def does_not_recover(run: Run) -> None:
    run.queue(2)
    run.submit("a b", group(2))
    run.expect("ready", {"a b": RUNS}, condition("a", "PodsReady", "True Started"), cpus=2)
    run.report("b", "Failed")
    run.expect("evicted", {"a": GONE, "b": FAILED}, cpus=0, after=READY_SECONDS)


def member_succeeds_early(run: Run) -> None:
    """Kueue takes a member that has succeeded for one that is not ready."""
    run.queue(2)
    run.submit("a b", group(2))
    run.expect("ready", {"a b": RUNS}, condition("a", "PodsReady", "True Started"), cpus=2)
    run.report("b", "Succeeded")
    stays, ended = differs("spared", {"a": RUNS}, cpus=1), {"a": GONE, "b": SUCCEEDED}
    run.expect("evicted", ended, cpus=0, but=stays, after=READY_SECONDS, hold=READY_SECONDS + 3)


def _times_out(run: Run, pods: str, attempt: str, *traits: Object) -> None:
    run.submit(pods, group(2), UNREADY, *traits)
    run.expect(f"{attempt} start", {pods: RUNS}, cpus=2, hold=0)
    run.expect(f"{attempt} eviction", {pods: GONE}, cpus=0, after=READY_SECONDS, hold=3)


def group_never_ready(run: Run) -> None:
    run.queue(2)
    _times_out(run, "a b", "first")
    run.submit("c d", group(2))
    run.expect("its replacements run", {"c d": RUNS}, cpus=2)


def fast_group_never_complete(run: Run) -> None:
    run.queue(2)
    _times_out(run, "a", "first", FAST)
    run.submit("b c", group(2), FAST)
    run.expect("its replacements run", {"b c": RUNS}, cpus=2)


def group_out_of_retries(run: Run) -> None:
    run.queue(2)
    _times_out(run, "a b", "first")
    _times_out(run, "c d", "second")
    run.submit("e f", group(2))
    afresh = differs("new-run", {"e f": RUNS}, workload_spec("e", "active", True), cpus=2)
    inactive = workload_spec("e", "active", False)
    run.expect("deactivated", {"e f": WAITS}, inactive, cpus=0, but=afresh, hold=0)


def finished_workload_removed(run: Run) -> None:
    run.queue(4)
    run.submit("a")
    run.submit("b c", group(2))
    run.expect("started", {"a b c": RUNS}, workload_count(2), cpus=3)
    run.report("a b c", "Succeeded")
    run.expect("the pods stay", {"a b c": SUCCEEDED}, workload_count(0), cpus=0, hold=3)


def rejected_pod_removed(run: Run) -> None:
    check = run.admission_check("check")
    run.queue(1, checks(check))
    run.submit("a")
    run.expect("reserved", {"a": WAITS}, cpus=1)
    run.answer_check("a", check, "Rejected")
    run.expect("removed", {"a": GONE}, workload_count(0), cpus=0, after=KEPT_SECONDS)


def pod_deactivated_by_hand_is_kept(run: Run) -> None:
    run.queue(0)
    run.submit("a")
    run.edit_workload("a", spec(active=False))
    inactive = workload_spec("a", "active", False)
    run.expect("kept", {"a": WAITS}, inactive, cpus=0, hold=KEPT_SECONDS + 3)


def metric_labels_need_their_gate(run: Run) -> None:
    run.queue(1)
    run.submit("a", annotation(OWNER, "ada"))
    run.expect("not copied", {"a": RUNS}, workload_annotation("a", OWNER, None), cpus=1)
