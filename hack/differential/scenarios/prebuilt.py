"""Workloads that exist before their pods."""

import json

from benchmark.load import pods, workloads
from sandbox.kubectl import Object

from .. import objects
from ..objects import annotation, group, label, of_kueue, spec
from ..run import Run, differs
from ..space import QUEUE, Space
from ..view import GONE, RUNS, SUCCEEDED, WAITS, Fact, finished, verdict, workload_count

PREBUILT = "prebuilt-workload-name"


def _build(run: Run, name: str, *parts: Object, count: int = 1) -> None:
    """Its template has the API server's defaults, as one copied from a pod would."""
    plain = objects.pod(run.namespace, run.stage.image, 1) | {"metadata": {"name": "probe"}}
    defaulted = json.loads(run.call("POST", f"{pods(run.namespace)}?dryRun=All", plain))
    template = {"spec": defaulted["spec"]}
    sets = [{"name": "main", "count": count, "template": template}]
    workload = of_kueue("Workload", name, spec(queueName=QUEUE, podSets=sets), *parts)
    run.call("POST", workloads(run.namespace), workload)


def _adopts(run: Run, names_it: Object) -> None:
    run.queue(4)
    _build(run, "built")
    run.expect("admitted", {}, cpus=1)
    run.submit("a", names_it)
    run.expect("adopted", {"a": RUNS}, workload_count(1), cpus=1)
    run.report("a", "Succeeded")
    run.expect("ended", {"a": SUCCEEDED}, finished("a", "Succeeded"), cpus=0)


def prebuilt_by_label(run: Run) -> None:
    _adopts(run, label(PREBUILT, "built"))


def prebuilt_by_annotation(run: Run) -> None:
    _adopts(run, annotation(PREBUILT, "built"))


def prebuilt_comes_later(run: Run) -> None:
    run.queue(4)
    run.submit("a", label(PREBUILT, "built"))
    run.expect("missing", {"a": WAITS}, workload_count(0), cpus=0)
    _build(run, "built")
    run.expect("adopted", {"a": RUNS}, workload_count(1), cpus=1, after=10)


def prebuilt_does_not_match(run: Run) -> None:
    run.queue(4)
    _build(run, "built")
    run.expect("admitted", {}, cpus=1)
    run.submit("a", label(PREBUILT, "built"), cpu=2)
    run.expect("out of sync", {"a": WAITS}, finished("a", "OutOfSync"), cpus=0)


def prebuilt_for_a_group(run: Run) -> None:
    run.queue(4)
    _build(run, "team", annotation("is-group-workload", "true"), count=2)
    run.expect("admitted", {}, cpus=2)
    run.submit("a b", group(2), label(PREBUILT, "team"), annotation("role-hash", "main"))
    run.expect("adopted", {"a b": RUNS}, workload_count(1), cpus=2)
    run.report("a b", "Succeeded")
    run.expect("ended", {"a b": SUCCEEDED}, finished("a", "Succeeded"), cpus=0)


def foreign_workload_has_the_groups_name(run: Run) -> None:
    def state(space: Space) -> object:
        found = space.all("workloads").get("team", {})
        return verdict(found, "Finished") or verdict(found, "Admitted")

    run.queue(4)
    _build(run, "team")
    untouched = Fact("the foreign Workload", state, "True Admitted")
    run.expect("admitted", {}, untouched, cpus=1)
    run.submit("a b", group(2))
    no_clash = differs("workload-name", {"a b": RUNS}, cpus=3)
    run.expect("not adopted", {"a b": WAITS}, untouched, cpus=1, but=no_clash, hold=3)
    run.delete("a b")
    run.expect("not finished", {"a b": GONE}, untouched, workload_count(1), cpus=1)
