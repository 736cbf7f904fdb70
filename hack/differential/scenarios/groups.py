"""How a group forms and starts."""

from sandbox.kubectl import Object

from ..objects import UNREADY, annotation, group, label, merged, spec
from ..run import KUEUE, Run, differs
from ..space import QUEUE
from ..view import (
    GONE,
    RUNS,
    SUCCEEDED,
    WAITS,
    condition,
    finished,
    is_queued,
    of_workload,
    pod_label,
    pod_sets,
    starting,
    workload_annotation,
    workload_count,
)


def group_only_when_complete(run: Run) -> None:
    run.queue(4)
    run.submit("a b", group(3))
    run.expect("incomplete", {"a b": WAITS}, workload_count(0), cpus=0)
    run.submit("c", group(3))
    run.expect("complete", {"a b c": RUNS}, workload_count(1), pod_sets("a", [3]), cpus=3)


def group_only_when_all_fit(run: Run) -> None:
    run.queue(2)
    run.submit("a b c", group(3))
    run.expect("too large", {"a b c": WAITS}, is_queued("a"), cpus=0)
    run.set_quota(3)
    run.expect("fits", {"a b c": RUNS}, cpus=3)


def group_marks(run: Run) -> None:
    run.queue(4)
    run.submit("a b", group(2), annotation("role-hash", "worker"))
    run.expect(
        "started",
        {"a b": RUNS},
        pod_label("b", "local-queue-name", QUEUE),
        pod_label("b", "cluster-queue-name", QUEUE),
        pod_label("b", "podset", "worker"),
        workload_annotation("a", "is-group-workload", "true"),
        cpus=2,
        but=differs("marks", {}, workload_annotation("a", "is-group-workload", None)),
    )


def group_workload_name(run: Run) -> None:
    def is_the_groups(workload: Object) -> bool:
        return bool(workload["metadata"]["name"] == "team")

    run.queue(4)
    run.submit("a b", group(2))
    same, other = (
        of_workload("a", "named as the group", is_the_groups, it) for it in (True, False)
    )
    run.expect("started", {"a b": RUNS}, same, cpus=2, but=differs("workload-name", {}, other))


def group_of_diverse_roles(run: Run) -> None:
    run.queue(8)
    run.submit("driver", group(3), cpu=3)
    run.submit("a b", group(3), cpu=2)
    run.expect("started", {"driver a b": RUNS}, pod_sets("a", [1, 2]), cpus=7)
    run.report("driver", "Succeeded")
    run.expect("the driver's share is free", {"driver": SUCCEEDED, "a b": RUNS}, cpus=4)


def _shapes(run: Run, count: int) -> str:
    run.queue(200)
    run.node("large", cpu=200)
    for size in range(1, count + 1):
        run.submit(f"p{size}", group(count), cpu=size)
    return " ".join(f"p{size}" for size in range(1, count + 1))


def group_of_nine_shapes(run: Run) -> None:
    run.expect("started", {_shapes(run, 9): RUNS}, pod_sets("p1", [1] * 9), cpus=45)


def group_of_too_many_shapes(run: Run) -> None:
    run.expect("held", {_shapes(run, 19): WAITS}, workload_count(0), cpus=0, hold=4)


def group_named_by_annotation(run: Run) -> None:
    run.queue(4)
    named = annotation("pod-group-name", "a-name-too-long-for-a-label-" + "x" * 40)
    member = merged(named, annotation("pod-group-total-count", 2))
    run.submit("a", member)
    run.expect("incomplete", {"a": WAITS}, workload_count(0), cpus=0)
    run.submit("b", member, label("pod-group-name", "outranked"))
    run.expect("complete", {"a b": RUNS}, workload_count(1), cpus=2)


def group_labels_added_later(run: Run) -> None:
    """A parent controller creates the pods gated, and says later where they belong."""
    run.queue(4)
    parent = annotation("pod-suspending-parent", "example.com/launcher")
    run.submit("a b", run.in_queue(None), *([parent] if run.side == KUEUE else []))
    run.expect("unlabelled", {"a b": WAITS}, workload_count(0), cpus=0)
    managed = label("managed", "true") if run.side == KUEUE else {}
    run.edit("a b", merged(group(2), run.in_queue(QUEUE), managed))
    run.expect("labelled", {"a b": RUNS}, workload_count(1), cpus=2)
    run.report("a b", "Succeeded")
    run.expect("ended", {"a b": SUCCEEDED}, finished("a", "Succeeded"), cpus=0)


def group_members_disagree(run: Run) -> None:
    run.queue(4)
    run.queue({"other": 4}, name="other")
    run.submit("a", group(2, "on-count"))
    run.submit("b", group(3, "on-count"))
    run.submit("c", group(2, "on-queue"))
    run.submit("d", group(2, "on-queue"), run.in_queue("other"))
    run.expect("held", {"a b c d": WAITS}, workload_count(0), cpus=0, hold=3)
    run.edit("b", group(2, "on-count"))
    run.edit("d", run.in_queue(QUEUE))
    run.expect("agreed", {"a b c d": RUNS}, workload_count(2), cpus=4)


def group_with_a_pod_too_many(run: Run) -> None:
    run.queue(4)
    run.submit("a b", group(2))
    run.expect("started", {"a b": RUNS}, cpus=2)
    run.submit("c", group(2))
    spare = differs("surplus-waits", {"c": WAITS})
    run.expect("one more", {"a b": RUNS, "c": GONE}, cpus=2, but=spare)


def waiting_group_with_a_pod_too_many(run: Run) -> None:
    run.queue(1)
    run.submit("a b", group(2))
    run.expect("queued", {"a b": WAITS}, is_queued("a"), cpus=0)
    run.submit("c", group(2))
    spare = differs("surplus-waits", {"c": WAITS})
    run.expect("one more", {"a b": WAITS, "c": GONE}, cpus=0, but=spare)
    run.set_quota(4)
    run.expect("started", {"a b": RUNS, "c": GONE}, cpus=2, but=spare)


def waiting_group_loses_a_member(run: Run) -> None:
    """No quota comes while it is short, as chance decides whether Kueue then starts the rest."""
    run.queue(1)
    run.submit("a b", group(2))
    run.expect("queued", {"a b": WAITS}, is_queued("a"), cpus=0)
    run.delete("b")
    run.expect("one short", {"a": WAITS, "b": GONE}, cpus=0)
    run.submit("c", group(2))
    run.expect("queued again", {"a c": WAITS}, is_queued("c"), cpus=0)
    run.set_quota(2)
    run.expect("started", {"a c": RUNS}, cpus=2)


def group_pods_ready(run: Run) -> None:
    run.queue(4)
    run.submit("a", group(2))
    run.submit("b", group(2), UNREADY)
    not_yet, absent = starting("a")
    run.expect("one is ready", {"a b": RUNS}, not_yet, cpus=2, but=differs("not-ready", {}, absent))
    run.report("b", "Running", ready=True)
    run.expect("both are", {"a b": RUNS}, condition("a", "PodsReady", "True Started"), cpus=2)


def group_with_one_member_gated_by_another(run: Run) -> None:
    run.queue(4)
    run.submit("a", group(2))
    run.submit("b", group(2), gates=("example.com/other",))
    run.expect("admitted", {"a": RUNS, "b": WAITS}, cpus=2)
    run.edit("b", spec(schedulingGates=None))
    run.expect("ungated", {"a b": RUNS}, cpus=2)
