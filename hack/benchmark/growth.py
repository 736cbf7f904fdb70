"""Costs that must not grow faster than the job: of a large group, many drafts and many images."""

import json
import resource
import subprocess
import time
import urllib.request

from sandbox import SandboxError, registry
from sandbox.controller import Replica
from sandbox.kubectl import Object

from . import objects, table
from .load import Sightings, in_parallel, pods, workloads
from .stage import Contender, Programs, Stage, staged

TAGS = 500
SETTLE_SECONDS, REST_SECONDS = 40, 60


def group(stage: Stage, size: int) -> str:
    """Members succeed one at a time, each once the quota of the last is back."""
    name = f"group-{size}"
    stage.add_queue("default", name, size)
    bindings = Sightings.of_bindings(stage.load)

    def create(index: int) -> None:
        pod = stage.pod(f"{name}-{index}", name)
        pod["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"] = name
        pod["metadata"]["annotations"] = {"kueue.x-k8s.io/pod-group-total-count": str(size)}
        stage.load.call("POST", pods("default"), pod)

    in_parallel(create, range(size))
    for index in range(size):
        bindings.wait_for(f"{name}-{index}")
    events = stage.load.client.watch(
        f"{workloads('default')}?labelSelector=tollgate.dev/pod-group={name}"
    )
    while next(events)["type"] != "LISTED":
        pass
    stored = 0
    for index in range(size):
        stage.load.call(
            "PATCH", f"{pods('default')}/{name}-{index}/status", {"status": {"phase": "Succeeded"}}
        )
        for event in events:
            # etcd keeps each revision whole, as JSON.
            stored += len(json.dumps(event["object"], separators=(",", ":")))
            status = event["object"]["status"]
            has_finished = any(it["type"] == "Finished" for it in status["conditions"])
            if has_finished or sum(it["count"] for it in status.get("reclaimablePods", [])) > index:
                break
    return f"{stored / 2**20:.1f} MiB"


def forecasts(stage: Stage, programs: Programs, size: int, earlier: int) -> str:
    """`size` drafts, and five times as many Workloads, of which half have quota."""
    stage.add_queue("default", "busy", 5 * size // 2)

    def create(index: int) -> None:
        spec = objects.pod("", "", {}, False)["spec"]
        pod_set = {"name": "main", "count": 1, "template": {"spec": spec}}
        workload: Object = {
            "apiVersion": objects.KUEUE,
            "kind": "Workload",
            "metadata": {"name": f"other-{index}"},
        }
        stage.load.call(
            "POST",
            workloads("default"),
            workload | {"spec": {"queueName": "busy", "podSets": [pod_set]}},
        )

    in_parallel(create, range(5 * earlier, 5 * size))
    path = f"/apis/{objects.KUEUE}/clusterqueues/busy"
    stage.servers.wait_for(
        "the admissions",
        lambda: stage.load.get(path)["status"].get("admittedWorkloads") == 5 * size // 2,
        900,
        1,
    )
    drafts = [
        {"apiVersion": "v1", "kind": "Pod"} | stage.pod(f"draft-{it}", "busy") for it in range(size)
    ]
    command = [
        str(programs.tollgate),
        "explain",
        "-ojson",
        "-f-",
        f"--kubeconfig={stage.kubectl.kubeconfig}",
    ]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": drafts})
    answer = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if answer.stdout.count('"cause": "WaitingForQuota"') != size:
        raise SandboxError(f"not every draft would wait: {answer.stderr}{answer.stdout[:2000]}")
    return f"{sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.2f} s"


def rechecks(stage: Stage, replica: Replica) -> str:
    repository = registry.push(stage.registry, "tagged", "amd64").rsplit(":", 1)[0]
    address, kind = f"http://{stage.registry}/v2/tagged/manifests", registry.MANIFEST
    with urllib.request.urlopen(
        urllib.request.Request(f"{address}/1.0", headers={"Accept": kind})
    ) as reply:
        manifest, headers = reply.read(), {"Content-Type": reply.headers["Content-Type"]}
    stage.add_queue("default", "full", 0)

    def create(index: int) -> None:
        urllib.request.urlopen(
            urllib.request.Request(f"{address}/{index}", manifest, headers, method="PUT")
        ).close()
        pod = stage.pod(f"tagged-{index}", "full")
        pod["spec"]["containers"][0]["image"] = f"{repository}:{index}"
        stage.load.call("POST", pods("default"), pod)

    in_parallel(create, range(TAGS))
    time.sleep(SETTLE_SECONDS)
    before = replica.metric("registry_requests_total")
    time.sleep(REST_SECONDS)
    return f"{(replica.metric('registry_requests_total') - before) / REST_SECONDS:.1f}"


def compare(contenders: list[Contender], programs: Programs, size: int) -> None:
    rows: dict[str, list[str]] = {}
    for contender in contenders:
        with staged(contender, programs) as stage:
            assert stage.controller
            stage.add_nodes(8)
            replica, small = stage.controller.start(), size // 10
            own = Programs(contender.baseline or programs.tollgate, programs.kueue)
            results = {
                "": contender.title,
                f"Stored as a group of {small:,} succeeds": group(stage, small),
                f"Stored as a group of {size:,} succeeds": group(stage, size),
                f"Registry requests a second, with {TAGS} tags waiting": rechecks(stage, replica),
                f"CPU to explain {small:,} drafts": forecasts(stage, own, small, 0),
                f"CPU to explain {size:,} drafts": forecasts(stage, own, size, small),
            }
        for name, result in results.items():
            rows.setdefault(name, [name]).append(result)
    table.show("Growth", list(rows.values()))
