"""A queue that sends its work to a second cluster. The local pod must never run."""

from sandbox import SandboxError
from sandbox.kubectl import Object
from sandbox.kueue import NAMESPACE

from ..objects import group, of_kueue, priority, spec
from ..run import Run
from ..space import Space, checks, condition_of
from ..view import GONE, RUNS, UNPLACED, WAITS, Fact, finished, pod_states, shown_as

NOWHERE = spec(nodeSelector={"example.com/absent": "true"})


def _connect(run: Run, *other_checks: str, cpus: int = 2, there: int = 2) -> Space:
    """The manager has a node too, so that a pod released by mistake would run."""
    if not run.stage.worker:
        raise SandboxError("the round has no worker cluster")
    worker, name = Space(run.stage.worker, run.namespace), run.own("worker")
    run.spaces.append(worker)
    worker.open()
    worker.queue(there)
    secret = {"metadata": {"name": name}, "stringData": {"kubeconfig": worker.cluster.kubeconfig}}
    run.call("POST", f"/api/v1/namespaces/{NAMESPACE}/secrets", secret)
    source = spec(clusterSource={"kubeConfig": {"locationType": "Secret", "location": name}})
    run.create("multikueueclusters", of_kueue("MultiKueueCluster", name, source))
    kind = "MultiKueueConfig"
    run.create("multikueueconfigs", of_kueue(kind, name, spec(clusters=[name])))
    check = run.admission_check("dispatch", "kueue.x-k8s.io/multikueue", kind=kind, name=name)
    run.queue(cpus, checks(check, *other_checks))
    return worker


def _there(worker: Space, **states: str) -> Fact:
    def read(_: Space) -> object:
        return dict(sorted(pod_states(worker).items()))

    return Fact("pods on the worker", read, states)


def _runs_there(run: Run, worker: Space, pods: str) -> None:
    names = pods.split()
    there = _there(worker, **dict.fromkeys(names, RUNS))
    charged = Fact("CPUs charged on the worker", lambda _: worker.charges()["main"], len(names))
    run.expect("dispatched", {pods: shown_as("Running")}, there, charged, cpus=len(names))


def _succeeds_there(run: Run, pods: str, *traits: Object) -> None:
    worker = _connect(run)
    run.submit(pods, *traits)
    _runs_there(run, worker, pods)
    run.report(pods, "Succeeded", on=worker)
    ended = finished("a", "Succeeded"), _there(worker)
    run.expect("ended", {pods: shown_as("Succeeded")}, *ended, cpus=0)


def multikueue_pod(run: Run) -> None:
    _succeeds_there(run, "a")


def multikueue_group(run: Run) -> None:
    _succeeds_there(run, "a b", group(2))


def multikueue_worker_is_full(run: Run) -> None:
    worker = _connect(run, there=0)
    run.submit("a")
    run.expect("reserved here only", {"a": WAITS}, _there(worker), cpus=1, hold=3)
    worker.set_quota(1)
    _runs_there(run, worker, "a")


def multikueue_pod_unplaced(run: Run) -> None:
    """The manager's autoscaler must go on seeing a gated pod."""

    def reason(space: Space) -> object:
        return condition_of(space.pod("a"), "PodScheduled").get("reason")

    worker = _connect(run)
    run.submit("a", NOWHERE)
    gated = Fact("a: PodScheduled", reason, "SchedulingGated")
    run.expect("dispatched", {"a": WAITS}, _there(worker, a=UNPLACED), gated, cpus=1, hold=3)


def multikueue_with_another_check(run: Run) -> None:
    check = run.admission_check("check")
    worker = _connect(run, check)
    run.submit("a b", group(2))
    run.expect("reserved", {"a b": WAITS}, cpus=2, hold=3)
    run.answer_check("a", check, "Ready")
    _runs_there(run, worker, "a b")


def multikueue_pod_deleted(run: Run) -> None:
    worker = _connect(run)
    run.submit("a")
    _runs_there(run, worker, "a")
    run.delete("a")
    run.expect("deleted", {"a": GONE}, _there(worker), cpus=0)


def multikueue_pod_preempted(run: Run) -> None:
    """No pod starts, since the phase that Kueue leaves on the local one is a matter of chance."""
    worker = _connect(run, cpus=1)
    run.submit("a", priority("low"), NOWHERE)
    run.expect("dispatched", {"a": WAITS}, _there(worker, a=UNPLACED), cpus=1)
    run.submit("b", priority("high"), NOWHERE)
    run.expect("preempted", {"a b": WAITS}, _there(worker, b=UNPLACED), cpus=1)
