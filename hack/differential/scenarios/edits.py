"""Admission gates and the queue label, and the edits that Kueue refuses."""

from dataclasses import replace
from functools import partial

from sandbox.kubectl import Object

from ..objects import LAST_TRY, LIMIT, RACK, annotation, group, label, priority
from ..run import Run, differs
from ..view import (
    RUNS,
    SUCCEEDED,
    WAITS,
    Fact,
    is_queued,
    runs_on,
    time_limit_is,
    workload_annotation,
    workload_spec,
)

GATED_BY = "admission-gated-by"


def _is_gated_by_two(run: Run, pods: str, *traits: Object) -> None:
    run.queue(2)
    run.submit(pods, annotation(GATED_BY, "example.com/one,example.com/two"), *traits)
    run.expect("two gates", {pods: WAITS}, is_queued("a"), cpus=0)
    run.edit(pods, annotation(GATED_BY, "example.com/two"))
    run.expect("one", {pods: WAITS}, workload_annotation("a", GATED_BY, "example.com/two"), cpus=0)
    run.edit(pods, annotation(GATED_BY, None))
    run.expect("none", {pods: RUNS}, cpus=len(pods.split()))


def admission_gated_by(run: Run) -> None:
    _is_gated_by_two(run, "a")


def admission_of_a_group_gated_by(run: Run) -> None:
    _is_gated_by_two(run, "a b", group(2))


def _moves_with_its_place(run: Run, pods: str, *traits: Object) -> None:
    count = len(pods.split())
    run.queue(0)
    run.queue({"other": count}, name="other")
    run.submit("first", run.in_queue("other"), cpu=count)
    run.submit(pods, *traits)
    first, full = {"first": runs_on("other")}, {"other": count}
    run.expect("queued", first | {pods: WAITS}, is_queued("a"), cpus=full)
    run.submit("later", run.in_queue("other"), cpu=count)
    waiting = first | {f"{pods} later": WAITS}
    run.expect("another waits", waiting, is_queued("later"), cpus=full)
    run.edit(pods, run.in_queue("other"))
    run.expect("moved", waiting, workload_spec("a", "queueName", "other"), cpus=full)
    run.report("first", "Succeeded")
    ahead = {"first": SUCCEEDED, pods: runs_on("other"), "later": WAITS}
    run.expect("it is still the older", ahead, cpus=full)


def queue_edited_while_waiting(run: Run) -> None:
    _moves_with_its_place(run, "a")


def queue_of_a_group_edited_while_waiting(run: Run) -> None:
    _moves_with_its_place(run, "a b", group(2))


def _accepted(answers: list[Fact]) -> list[Fact]:
    return [replace(it, expected="accepted") for it in answers]


def edits_to_running_pods(run: Run) -> None:
    run.queue(8)
    run.queue({"other": 8}, name="other")
    run.submit("a b c")
    run.submit("d", priority("low"))
    run.submit("e", label(LIMIT, 3600))
    run.submit("f", group(1, "f"))
    run.submit("g", group(1, "g"), LAST_TRY)
    run.expect("started", {"a b c d e f g": RUNS}, cpus=7)
    edits = {
        "another queue": ("a", run.in_queue("other")),
        "a first priority class": ("b", priority("high")),
        "a new admission gate": ("c", annotation(GATED_BY, "example.com/late")),
        "no priority class": ("d", priority(None)),
        "another time limit": ("e", label(LIMIT, 7200)),
        "another group": ("f", label("pod-group-name", "other")),
        "retriable again": ("g", annotation("retriable-in-group", None)),
    }
    answers = [run.refuses(what, partial(run.edit, *edit)) for what, edit in edits.items()]
    limit = time_limit_is("e", 3600)
    in_vain = differs("no-webhook", {}, *_accepted(answers))
    all_run = {"a b c d e f g": RUNS}
    run.expect("nothing changes", all_run, *answers, limit, cpus=7, but=in_vain, hold=3)


def invalid_pods(run: Run) -> None:
    run.queue(16)
    required, preferred = (f"podset-{it}-topology" for it in ("required", "preferred"))
    invalid = {
        "no-count": [label("pod-group-name", "no-count")],
        "no-group": [annotation("pod-group-total-count", 2)],
        "zero-count": [group(0, "zero-count")],
        "other-prebuilt": [group(1, "other-prebuilt"), label("prebuilt-workload-name", "other")],
        "zero-limit": [label(LIMIT, 0)],
        "wordy-limit": [label(LIMIT, "1h")],
        "bad-gate": [annotation(GATED_BY, "no prefix")],
        "bad-queue": [run.in_queue("Not_A_Name")],
        "two-topologies": [annotation(required, RACK), annotation(preferred, RACK)],
        "elastic": [annotation("elastic-job", "true")],
    }
    answers = [run.refuses(it, partial(run.submit, it, *traits)) for it, traits in invalid.items()]
    states = dict.fromkeys(invalid, WAITS) | {"no-group": RUNS, "elastic": RUNS}
    created = differs("no-webhook", states, *_accepted(answers), cpus=2)
    run.expect("none exists", {}, *answers, cpus=0, but=created)
