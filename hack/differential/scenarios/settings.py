"""Settings and feature gates that are off by default, or on."""

from ..objects import SLOW_TO_STOP, annotation, group, label, priority, spec
from ..racks import ONE_RACK, add_node, assigned, cordon, racks, unhealthy
from ..run import Run, differs
from ..space import QUEUE
from ..view import (
    GONE,
    RUNS,
    STOPPING,
    WAITS,
    nodes,
    pod_label,
    ranks,
    workload_annotation,
    workload_count,
    workload_label,
)

TEAM, TIER, OWNER = "example.com/team", "example.com/tier", "example.com/owner"
UNMANAGED = "example.com/unmanaged"
_TRACKED = {"sourceKind": "Workload", "trackedValues": ["gold"]}

SETTINGS = {
    "integrations": {"frameworks": ["batch/job", "pod"], "labelKeysToCopy": [TEAM]},
    "metrics": {
        "bindAddress": "0",
        "customLabels": [
            {"name": "tier", "sourceLabelKey": TIER, **_TRACKED},
            {"name": "owner", "sourceAnnotationKey": OWNER, **_TRACKED},
        ],
    },
    "managedJobsNamespaceSelector": {
        "matchExpressions": [
            {"key": UNMANAGED, "operator": "DoesNotExist"},
            {
                "key": "kubernetes.io/metadata.name",
                "operator": "NotIn",
                "values": ["kube-system", "kueue-system"],
            },
        ]
    },
    "featureGates": {
        "AssignQueueLabelsForPods": False,
        "ConcurrentAdmission": True,
        "CustomMetricLabels": True,
        "FastQuotaReleaseInPodIntegration": True,
        "TASFailedNodeReplacementFailFast": False,
        "TASReplaceNodeOnPodTermination": False,
        "WorkloadPriorityClassDefaulting": True,
    },
}


def labels_copied(run: Run) -> None:
    run.queue(4)
    run.submit("a", label(TEAM, "red"), label("example.com/other", "x"))
    run.submit("b", group(2))
    run.submit("c", group(2), label(TEAM, "blue"))
    copied = workload_label("a", TEAM, "red"), workload_label("b", TEAM, "blue")
    others = workload_label("a", "example.com/other", None)
    run.expect("copied", {"a b c": RUNS}, *copied, others, cpus=3)


def metric_labels_copied(run: Run) -> None:
    run.queue(4)
    marks = label(TIER, "gold"), annotation(OWNER, "ada")
    run.submit("a", *marks)
    run.submit("b c", group(2), *marks)
    labels = (workload_label(it, TIER, "gold") for it in "ab")
    annotations = (workload_annotation(it, OWNER, "ada") for it in "ab")
    run.expect("copied", {"a b c": RUNS}, *labels, *annotations, cpus=3)


def copied_values_disagree(run: Run) -> None:
    run.queue(4)
    run.submit("a", group(2, "on-label"), label(TEAM, "red"))
    run.submit("b", group(2, "on-label"), label(TEAM, "blue"))
    run.submit("c", group(2, "on-annotation"), annotation(OWNER, "ada"))
    run.submit("d", group(2, "on-annotation"), annotation(OWNER, "bob"))
    first = differs("copied-values", {"a b c d": RUNS}, workload_count(2), cpus=4)
    run.expect("held", {"a b c d": WAITS}, workload_count(0), cpus=0, but=first, hold=3)
    run.edit("b", label(TEAM, "red"))
    run.edit("d", annotation(OWNER, "ada"))
    run.expect("agreed", {"a b c d": RUNS}, cpus=4)


def namespace_not_managed(run: Run) -> None:
    run.call("PATCH", f"/api/v1/namespaces/{run.namespace}", label(UNMANAGED, "true"))
    run.queue(1)
    run.expect("empty", {}, cpus=0)
    run.submit("a b", run.in_queue(None), label("queue-name", QUEUE))
    run.expect("not queued", {"a b": RUNS}, workload_count(0), cpus=0)


def default_priority_class(run: Run) -> None:
    run.queue(4)
    run.submit("plain")
    run.submit("pod", spec(priorityClassName="urgent"))
    run.submit("named", priority("low"))
    defaulted = ranks("plain", "default 50"), ranks("pod", "default 50")
    run.expect("started", {"plain pod named": RUNS}, *defaulted, ranks("named", "low 10"), cpus=3)


def queue_labels_turned_off(run: Run) -> None:
    run.queue(1)
    run.submit("a")
    absent = (pod_label("a", f"{it}-queue-name", None) for it in ("local", "cluster"))
    run.expect("started", {"a": RUNS}, *absent, cpus=1)


def fast_quota_release(run: Run) -> None:
    run.queue(2)
    run.submit("a b", group(2), priority("low"), SLOW_TO_STOP)
    run.expect("started", {"a b": RUNS}, cpus=2)
    run.submit("high", priority("high"))
    run.expect("no wait for the victims", {"a b": STOPPING, "high": RUNS}, cpus=1)


def cordoned_node_replaced_at_once(run: Run) -> None:
    racks(run, x1=1, x2=1)
    run.submit("a b", group(2), ONE_RACK)
    run.expect("started", {"a b": RUNS}, cpus=2)
    add_node(run, "x3")
    cordon(run, "x1")
    moved = assigned("a", "x2 x3"), nodes("a b", "x1 x2")
    run.expect("reassigned, and no pod is stopped", {"a b": RUNS}, *moved, cpus=2)


def replacement_waits_for_a_node(run: Run) -> None:
    racks(run, x1=1, x2=1)
    run.submit("a b", group(2), ONE_RACK)
    run.expect("started", {"a b": RUNS}, cpus=2)
    lost, kept = sorted("ab", key=lambda it: run.pod(it)["spec"]["nodeName"])
    cordon(run, "x1")
    run.delete(lost)
    run.expect("no node is free", {lost: GONE, kept: RUNS}, unhealthy(kept, "x1"), cpus=2)
    run.submit("c", group(2), ONE_RACK)
    run.expect("not sent to the bad node", {kept: RUNS, "c": WAITS}, cpus=2, hold=3)
    add_node(run, "x3")
    run.expect("replaced", {f"{kept} c": RUNS}, nodes("c", "x3"), cpus=2, after=30)
