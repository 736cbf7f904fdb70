"""A kubelet for stand-in nodes, which ends each pod after the time that its command sleeps."""

import contextlib
import threading
import time
from dataclasses import dataclass
from datetime import datetime, timezone

from chaos.client import Client
from sandbox.kubectl import Object


def timestamp() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def sleeping(pod: Object, cpus: int, seconds: float) -> Object:
    container = pod["spec"]["containers"][0]
    container["command"] = ["sleep", str(seconds)]
    container["resources"] = {"requests": {"cpu": str(cpus), "memory": f"{cpus}Gi"}}
    return pod


@dataclass
class Run:
    pod: Object
    started: float
    ended: float | None = None
    was_deleted: bool = False


class Kubelet:
    def __init__(self, client: Client) -> None:
        self.client = client
        # By UID.
        self.runs: dict[str, Run] = {}
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        # The watch ends with an error once its cluster is stopped.
        with contextlib.suppress(Exception):
            for event in self.client.watch("/api/v1/pods?fieldSelector=spec.nodeName!%3D"):
                if event["type"] in ("ADDED", "MODIFIED"):
                    self._tend(event["object"])

    def _tend(self, pod: Object) -> None:
        metadata = pod["metadata"]
        run = self.runs.get(metadata["uid"])
        if "deletionTimestamp" in metadata:
            if run and not run.ended:
                run.ended, run.was_deleted = time.monotonic(), True
            self.client.send("DELETE", path_of(pod), {"gracePeriodSeconds": 0})
        elif not run:
            run = self.runs[metadata["uid"]] = Run(pod, time.monotonic())
            seconds = float(pod["spec"]["containers"][0]["command"][1])
            timer = threading.Timer(seconds, self._finish, [run])
            timer.daemon = True
            timer.start()
            self._report(pod, {"phase": "Running", "startTime": timestamp()}, {"running": {}})

    def _finish(self, run: Run) -> None:
        if not run.ended:
            run.ended = time.monotonic()
            state = {"terminated": {"exitCode": 0, "finishedAt": timestamp()}}
            self._report(run.pod, {"phase": "Succeeded"}, state)

    def _report(self, pod: Object, status: Object, state: Object) -> None:
        main, is_ready = pod["spec"]["containers"][0], "running" in state
        container = {"name": main["name"], "image": main["image"], "ready": is_ready}
        status["containerStatuses"] = [container | {"state": state}]
        status["conditions"] = [{"type": "Ready", "status": str(is_ready)}]
        self.client.send("PATCH", f"{path_of(pod)}/status", {"status": status})


def path_of(pod: Object) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"
