"""The life of a pod that is in no group."""

from benchmark.load import pods
from sandbox.kubectl import Object

from ..objects import SLOW_TO_STOP, UNREADY, UNSCHEDULED, container, label, merged, priority, spec
from ..run import KUEUE, Run, differs
from ..space import QUEUE, Space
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
    dig,
    finished,
    gates,
    is_listed,
    is_queued,
    of_workload,
    pod_annotation,
    pod_label,
    starting,
    workload_count,
)


def _one_runs_and_one_waits(run: Run, *traits: Object) -> None:
    run.queue(1)
    run.submit("a", *traits)
    run.expect("admitted", {"a": RUNS}, cpus=1)
    run.submit("b")
    run.expect("full", {"a": RUNS, "b": WAITS}, is_queued("b"), cpus=1)


def succeeds(run: Run) -> None:
    _one_runs_and_one_waits(run)
    run.report("a", "Succeeded")
    run.expect("ended", {"a": SUCCEEDED, "b": RUNS}, finished("a", "Succeeded"), cpus=1)
    run.delete("a")
    run.expect("deleted", {"a": GONE, "b": RUNS}, is_listed("a", False), workload_count(1), cpus=1)


def fails(run: Run) -> None:
    _one_runs_and_one_waits(run)
    run.report("a", "Failed")
    run.expect("ended", {"a": FAILED, "b": RUNS}, finished("a", "Failed"), cpus=1)


def deleted(run: Run) -> None:
    _one_runs_and_one_waits(run)
    run.delete("b")
    run.expect("while it waits", {"a": RUNS}, is_listed("b", False), workload_count(1), cpus=1)
    run.delete("a")
    run.expect("while it runs", {}, is_listed("a", False), workload_count(0), cpus=0)


def deleted_and_slow_to_stop(run: Run) -> None:
    _one_runs_and_one_waits(run, SLOW_TO_STOP)
    run.delete("a")
    later = differs("quota-until-stopped", {"b": WAITS})
    run.expect("stopping", {"a": STOPPING, "b": RUNS}, cpus=1, but=later)
    run.report("a", "Failed")
    run.expect("stopped", {"a": GONE, "b": RUNS}, cpus=1)


def preempted(run: Run) -> None:
    run.queue(1)
    run.submit("a", priority("low"), SLOW_TO_STOP)
    run.expect("admitted", {"a": RUNS}, cpus=1)
    run.submit("b", priority("high"))
    later = differs("quota-until-stopped", {"b": WAITS})
    run.expect("stopping", {"a": STOPPING, "b": RUNS}, cpus=1, but=later)
    run.report("a", "Failed")
    run.expect("stopped", {"a": GONE, "b": RUNS}, workload_count(1), cpus=1)


def preempted_before_it_is_placed(run: Run) -> None:
    run.queue(1)
    run.submit("a", priority("low"), UNSCHEDULED)
    run.expect("admitted", {"a": UNPLACED}, cpus=1)
    run.submit("b", priority("high"))
    run.expect("preempted", {"a": GONE, "b": RUNS}, cpus=1)


def workload_deleted_while_running(run: Run) -> None:
    run.queue(2)
    run.submit("a")
    run.expect("admitted", {"a": RUNS}, cpus=1)
    run.delete_workload("a")
    again = differs("deleted-workload", {"a": RUNS}, cpus=1)
    run.expect("deleted", {"a": GONE}, cpus=0, but=again)


def workload_deleted_while_waiting(run: Run) -> None:
    _one_runs_and_one_waits(run)
    run.delete_workload("b")
    again = differs("deleted-workload", {"b": WAITS})
    run.expect("deleted", {"a": RUNS, "b": GONE}, cpus=1, but=again)


def deactivated(run: Run) -> None:
    _one_runs_and_one_waits(run)
    run.edit_workload("b", spec(active=False))
    run.edit_workload("a", spec(active=False))
    run.expect("inactive", {"a": GONE, "b": WAITS}, cpus=0)
    run.edit_workload("b", spec(active=True))
    run.expect("active again", {"b": RUNS}, cpus=1)


def queue_drained(run: Run) -> None:
    _one_runs_and_one_waits(run)
    run.edit_queue(spec(stopPolicy="HoldAndDrain"))
    run.expect("drained", {"a": GONE, "b": WAITS}, cpus=0)
    run.edit_queue(spec(stopPolicy="None"))
    run.expect("resumed", {"b": RUNS}, cpus=1)


def queue_made_later(run: Run) -> None:
    run.submit("a")
    run.expect("no queue", {"a": WAITS}, cpus=0)
    run.queue(1)
    run.expect("admitted", {"a": RUNS}, cpus=1)


def pods_ready(run: Run) -> None:
    run.queue(1)
    run.submit("a", UNREADY)
    not_yet, absent = starting("a")
    run.expect("starting", {"a": RUNS}, not_yet, cpus=1, but=differs("not-ready", {}, absent))
    for checkpoint, is_ready, verdict in (
        ("ready", True, "True Started"),
        ("unready", False, "False WaitForRecovery"),
        ("ready again", True, "True Recovered"),
    ):
        run.report("a", "Running", ready=is_ready)
        run.expect(checkpoint, {"a": RUNS}, condition("a", "PodsReady", verdict), cpus=1)


def marks_on_a_started_pod(run: Run) -> None:
    run.queue(1)
    run.submit("a")
    workload = run.wait("a Workload", lambda: run.workload("a"))["metadata"]["name"]

    def job_uid(found: Object) -> bool:
        uid = dig(run.pod("a"), "metadata", "uid")
        return bool(dig(found, "metadata", "labels", "kueue.x-k8s.io/job-uid") == uid)

    has_uid, lacks_it = (
        of_workload("a", "job-uid is the pod's", job_uid, it) for it in (True, False)
    )
    run.expect(
        "started",
        {"a": RUNS},
        pod_label("a", "local-queue-name", QUEUE),
        pod_label("a", "cluster-queue-name", QUEUE),
        pod_label("a", "podset", "main"),
        pod_annotation("a", "workload", workload),
        has_uid,
        cpus=1,
        but=differs("marks", {}, lacks_it),
    )


def managed_label(run: Run) -> None:
    run.queue(1)
    run.submit("a")
    run.expect(
        "started",
        {"a": RUNS},
        pod_label("a", "managed", "true"),
        cpus=1,
        but=differs("marks", {}, pod_label("a", "managed", None)),
    )


def another_gate(run: Run) -> None:
    run.queue(1)
    run.submit("a", gates=("example.com/other",))
    run.expect("admitted", {"a": WAITS}, gates("a", "example.com/other"), cpus=1)
    run.edit("a", spec(schedulingGates=None))
    run.expect("ungated", {"a": RUNS}, cpus=1)


def another_finalizer(run: Run) -> None:
    def finalizers(space: Space) -> object:
        return dig(space.pod("a"), "metadata", "finalizers")

    _one_runs_and_one_waits(run, {"metadata": {"finalizers": ["example.com/keep"]}})
    run.delete("a")
    kept = Fact("a: finalizers", finalizers, ["example.com/keep"])
    run.expect("deleted", {"a": GONE, "b": RUNS}, kept, cpus=1)


def init_containers_and_sidecars(run: Run) -> None:
    run.queue(16)
    setup, sidecar = container(run.stage.image, 5, "setup"), container(run.stage.image, 2, "side")
    run.submit("a", spec(initContainers=[setup]))
    run.submit("b", spec(initContainers=[sidecar | {"restartPolicy": "Always"}]))
    run.expect("admitted", {"a b": RUNS}, cpus=8)


def pod_of_a_queued_job(run: Run) -> None:
    run.queue(4)
    job = merged(
        {"metadata": {"name": "job"}}, label("queue-name", QUEUE), spec(template=run.template())
    )
    run.call("POST", f"/apis/batch/v1/namespaces/{run.namespace}/jobs", job)
    run.expect("charged once", {"job": RUNS}, workload_count(1), cpus=1)


def pods_of_a_replica_set(run: Run) -> None:
    run.queue(2)
    template = run.template(label("example.com/app", "web"), spec(restartPolicy="Always"))
    selector = {"matchLabels": {"example.com/app": "web"}}
    replicas = {"metadata": {"name": "web"}} | spec(
        replicas=3, selector=selector, template=template
    )
    path = f"/apis/apps/v1/namespaces/{run.namespace}/replicasets"
    run.call("POST", path, replicas)
    one_by_one = {"web": f"{RUNS} + {RUNS} + {WAITS}"}
    run.expect("admitted", one_by_one, workload_count(3), cpus=2)
    run.call("DELETE", pods(run.namespace))
    run.expect("replaced", one_by_one, workload_count(3), cpus=2, hold=3)
    run.call("DELETE", f"{path}/web")
    run.expect("removed", {}, workload_count(0), cpus=0)


def default_queue(run: Run) -> None:
    """Each side has its own way to name the queue of pods that name none."""
    if run.side == KUEUE:
        run.queue(1, name="default")
    else:
        run.queue(1)
        namespace = f"/api/v1/namespaces/{run.namespace}"
        run.call("PATCH", namespace, label("tollgate.dev/default-queue", QUEUE))
    run.submit("a", run.in_queue(None))
    run.expect("admitted", {"a": RUNS}, cpus=1)
    run.submit("b", run.in_queue(None))
    run.expect("full", {"a": RUNS, "b": WAITS}, is_queued("b"), cpus=1)


def beside_a_default_queue(run: Run) -> None:
    run.queue({"other": 1}, name="default")
    run.queue(1)
    run.submit("a")
    run.expect("in its own queue", {"a": RUNS}, workload_count(1), cpus=1)
