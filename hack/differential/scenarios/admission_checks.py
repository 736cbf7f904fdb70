"""Admission checks, answered by hand or by a ProvisioningRequest."""

from sandbox.kubectl import Object

from ..cluster import WATCHED
from ..objects import RACK, annotation, group, label, of_kueue, spec, true_condition
from ..run import Run, differs
from ..space import MAIN, Space, checks
from ..view import (
    GONE,
    RUNS,
    WAITS,
    Fact,
    condition,
    finished,
    nodes,
    pod_annotation,
    pod_label,
    workload_spec,
)


def _reserved(run: Run, pods: str = "a", *traits: Object) -> str:
    check = run.admission_check("check")
    run.queue(4, checks(check))
    run.submit(pods, *traits)
    run.expect("reserved", {pods: WAITS}, cpus=len(pods.split()))
    return check


def check_updates_the_pod(run: Run) -> None:
    taint = {"key": "example.com/booked", "value": "true", "effect": "NoSchedule"}
    run.node("booked", label(RACK, "booked"), spec(taints=[taint]))
    check = _reserved(run)
    run.answer_check(
        "a",
        check,
        "Ready",
        labels={"example.com/ticket": "7"},
        annotations={"example.com/note": "booked"},
        nodeSelector={RACK: "booked"},
        tolerations=[taint],
    )
    ticket = pod_label("a", "example.com/ticket", 7)
    note = pod_annotation("a", "example.com/note", "booked")
    run.expect("ready", {"a": RUNS}, ticket, note, nodes("a", "booked"), cpus=1)


def check_updates_a_group(run: Run) -> None:
    check = _reserved(run, "a b", group(2))
    run.answer_check("a", check, "Ready", labels={"example.com/ticket": "7"})
    tickets = (pod_label(it, "example.com/ticket", 7) for it in "ab")
    run.expect("ready", {"a b": RUNS}, *tickets, cpus=2)


def check_contradicts_the_pod(run: Run) -> None:
    check = _reserved(run, "a", label("example.com/ticket", 1))
    run.answer_check("a", check, "Ready", labels={"example.com/ticket": "7"})
    wins = differs("check-wins", {"a": RUNS}, finished("a", None), cpus=1)
    run.expect("cannot start", {"a": WAITS}, finished("a", "FailedToStart"), cpus=0, but=wins)


def check_retries_before_the_start(run: Run) -> None:
    check = _reserved(run)
    run.answer_check("a", check, "Retry")
    again = condition("a", "Evicted", "False QuotaReserved")
    run.expect("reserved again", {"a": WAITS}, again, cpus=1)
    run.answer_check("a", check, "Ready")
    run.expect("ready", {"a": RUNS}, cpus=1)


def check_retries_after_the_start(run: Run) -> None:
    check = _reserved(run)
    run.answer_check("a", check, "Ready")
    run.expect("ready", {"a": RUNS}, cpus=1)
    run.answer_check("a", check, "Retry")
    run.expect("evicted", {"a": GONE}, cpus=0)


def check_rejects(run: Run) -> None:
    run.answer_check("a", _reserved(run), "Rejected")
    run.expect("rejected", {"a": WAITS}, workload_spec("a", "active", False), cpus=0)


def _provision(run: Run, pods: str, *traits: Object) -> None:
    def requests(space: Space) -> object:
        specs = (it["spec"] for it in space.all("provisioningrequests").values())
        return [(sum(s["count"] for s in it["podSets"]), it.get("parameters")) for it in specs]

    kind, name, count = "ProvisioningRequestConfig", run.own(MAIN), len(pods.split())
    config = of_kueue(kind, name, spec(provisioningClassName="queued.example.com"))
    run.create("provisioningrequestconfigs", config)
    check = run.admission_check(
        "check", "kueue.x-k8s.io/provisioning-request", kind=kind, name=name
    )
    run.queue(4, checks(check))
    run.submit(pods, annotation("provreq.kueue.x-k8s.io/maxRunDurationSeconds", 60), *traits)
    asked = Fact("ProvisioningRequests", requests, [(count, {"maxRunDurationSeconds": "60"})])
    run.expect("requested", {pods: WAITS}, asked, cpus=count)

    request = next(iter(run.wait("a request", lambda: run.all("provisioningrequests"))))
    path = f"{WATCHED['provisioningrequests']}/namespaces/{run.namespace}/provisioningrequests"
    done = {"status": {"conditions": [true_condition("Provisioned")]}}
    run.call("PATCH", f"{path}/{request}/status", done)
    key = "autoscaling.x-k8s.io/consume-provisioning-request"
    consumes = pod_annotation("a", key, request.replace(run.own(""), ""))
    run.expect("provisioned", {pods: RUNS}, consumes, cpus=count)


def provisioning_request(run: Run) -> None:
    _provision(run, "a")


def provisioning_request_for_a_group(run: Run) -> None:
    _provision(run, "a b", group(2))
