"""Reports for pods as a kubelet would, which includes a last phase for one that is deleted."""

from benchmark.load import pods
from chaos.churn import is_finished
from chaos.client import Client
from sandbox.kubectl import Object

from .objects import IGNORES_SIGTERM, STAYS_UNREADY


def status(phase: str, is_ready: bool = False) -> Object:
    return {"phase": phase, "conditions": [{"type": "Ready", "status": str(is_ready)}]}


def tend(client: Client, pod: Object) -> None:
    """A report on a stale copy is refused, and the newer copy gets its own turn."""
    if "nodeName" not in pod["spec"]:
        return
    metadata = pod["metadata"]
    path = f"{pods(metadata['namespace'])}/{metadata['name']}"
    same, habits = {"resourceVersion": metadata["resourceVersion"]}, metadata.get("annotations", {})

    def report(news: Object) -> None:
        client.send("PATCH", f"{path}/status", {"metadata": same, "status": news})

    if "deletionTimestamp" not in metadata:
        if pod["status"]["phase"] == "Pending":
            report(status("Running", STAYS_UNREADY not in habits))
    elif not is_finished(pod):
        if IGNORES_SIGTERM not in habits:
            report(status("Failed"))
    elif metadata.get("deletionGracePeriodSeconds"):
        client.send("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": same})
