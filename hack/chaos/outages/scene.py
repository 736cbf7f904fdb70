"""What a scenario works with: its own namespace, queue, nodes and registry."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator

from sandbox import SandboxError
from sandbox.kubectl import Object

from ..churn import is_finished
from ..referee import holds_quota
from . import objects
from .nodes import Nodes
from .reach import is_released
from .referee import Namespace, owner, waiting_reason
from .registry import Registry
from .stage import Stage
from .truth import Image

DEADLINE_SECONDS = 30
MOST_SLOWDOWN = 5


class Stopped(Exception):
    """The referee has found a fault, or the round was called off."""


def is_starting(pod: Object) -> bool:
    return "nodeName" in pod["spec"] and pod["status"]["phase"] == "Pending"


class Scene:
    def __init__(self, stage: Stage, name: str) -> None:
        self.stage, self.name, self.client = stage, name, stage.client
        self._space = Namespace()
        self.truth = self._space.truth
        with stage.lock:
            stage.referee.namespaces[name] = self._space
        self.nodes = Nodes(self.client, name, self.truth)
        self.registry = Registry(stage.registry, name)
        self.pods_path = f"/api/v1/namespaces/{name}/pods"
        self.kubelets_start_pods = True
        self.wants_outage = False
        self.is_called_off = False

    # Setting up

    def open(self) -> None:
        self.client.require("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})
        account = f"/api/v1/namespaces/{self.name}/serviceaccounts/default"
        self.wait("a ServiceAccount", lambda: self.client.send("GET", account))

    def close(self) -> None:
        """Leaves no pod for a later round's settings to act on."""
        self.truth.asked_to_go |= set(self.truth.images)
        self.client.require("DELETE", f"{self.pods_path}?gracePeriodSeconds=0")

    def queue(self, *, fixed: bool = False, **cpus: int) -> None:
        """Gives the queue a flavor for each pool, to be tried in this order."""
        quotas = {f"{self.name}-{pool}": quota for pool, quota in cpus.items()}
        self.truth.pools += quotas
        self.truth.fixed_pools |= set(quotas if fixed else ())
        self.stage.kubectl.apply(*objects.queues(self.stage.api, self.name, quotas, fixed))

    def submit(
        self,
        name: str,
        image: Image | str = "amd64",
        *,
        cpu: int = 1,
        resubmit: bool = False,
        gated: bool = False,
        **spec: object,
    ) -> str:
        """Given only an architecture, the pod gets a tag of its own."""
        image = self.registry.push(name, image) if isinstance(image, str) else image
        self.truth.images[name] = image
        if gated and self.stage.minor >= 27:
            spec["schedulingGates"] = [{"name": "tollgate.dev/admission"}]
        self.client.require("POST", self.pods_path, objects.pod(name, image, cpu, resubmit, spec))
        return name

    @contextlib.contextmanager
    def outage(self) -> Iterator[None]:
        """Kills the round's server once all its scenarios are here, until all have left."""
        self.wants_outage = True
        try:
            self.wait("the outage to begin", lambda: self.stage.stopped, seconds=300)
            yield
        finally:
            self.wants_outage = False
        self.wait("the outage to end", lambda: not self.stage.stopped, seconds=300)

    # Looking

    def pods(self) -> dict[str, Object]:
        with self.stage.lock:
            return dict(self._space.pods)

    def workloads(self, pod: str) -> list[Object]:
        with self.stage.lock:
            return [it for it in self._space.workloads.values() if owner(it)["name"] == pod]

    def faults(self) -> dict[tuple[str, str], str]:
        with self.stage.lock:
            return dict(self._space.faults)

    def has_quota(self, pod: str) -> bool:
        return any(holds_quota(it) for it in self.workloads(pod))

    def released(self) -> list[str]:
        """Without those that have finished."""
        return [name for name, it in self.pods().items() if is_released(it) and not is_finished(it)]

    def uid(self, pod: str) -> str | None:
        return self.pods().get(pod, {}).get("metadata", {}).get("uid") or None

    def reason(self, pod: str) -> str | None:
        found = self.pods().get(pod)
        return waiting_reason(found) if found else None

    def phase(self, pod: str) -> str | None:
        return self.pods().get(pod, {}).get("status", {}).get("phase") or None

    # Waiting

    def wait(self, what: str, is_done: Callable[[], object], seconds: int = 0) -> None:
        """The deadline stretches with the machine's load."""
        start, slowdown = time.monotonic(), 1.0
        while not is_done():
            self._step()
            slowdown = max(slowdown, os.getloadavg()[0] / (os.cpu_count() or 1))
            deadline = (seconds or DEADLINE_SECONDS) * min(slowdown, MOST_SLOWDOWN)
            if time.monotonic() - start > deadline:
                raise SandboxError(f"timed out waiting for {what}. {self._unfinished()}")

    def wait_until_running(self, *pods: str) -> None:
        self.wait(f"{_few(pods)} to run", lambda: all(self.phase(it) == "Running" for it in pods))

    def wait_until_held(self, *pods: str, seconds: int = 0) -> None:
        def are_held() -> bool:
            return all(self.reason(it) == "IncompatibleImage" for it in pods)

        self.wait(f"{_few(pods)} to be held", are_held, seconds)

    def endure(self, seconds: float) -> None:
        """Gives Tollgate time to do something wrong, which the referee would see."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self._step()

    def run_to_completion(self, *pods: str, seconds: int = 0) -> None:
        """Lets each pod succeed once it runs, which frees its quota for the next."""

        def have_succeeded() -> bool:
            for name, pod in self.pods().items():
                if name in pods and pod["status"]["phase"] == "Running":
                    self._report(pod, {"phase": "Succeeded"})
            return all(self.phase(it) == "Succeeded" for it in pods)

        self.wait(f"{_few(pods)} to run", have_succeeded, seconds)

    def _step(self) -> None:
        if self.is_called_off or self.faults():
            raise Stopped
        self._play_kubelets()
        time.sleep(0.2)

    def _play_kubelets(self) -> None:
        for name, pod in self.pods().items():
            if "deletionTimestamp" in pod["metadata"]:
                same = {"uid": pod["metadata"]["uid"]}
                options = {"gracePeriodSeconds": 0, "preconditions": same}
                self.client.send("DELETE", f"{self.pods_path}/{name}", options)
            elif self.kubelets_start_pods and is_starting(pod):
                ready = [{"type": "Ready", "status": "True"}]
                self._report(pod, {"phase": "Running", "conditions": ready})

    def _report(self, pod: Object, status: Object) -> None:
        """A report on a stale copy is refused, and made again at the next step."""
        same = {"resourceVersion": pod["metadata"]["resourceVersion"]}
        path = f"{self.pods_path}/{pod['metadata']['name']}/status"
        self.client.send("PATCH", path, {"metadata": same, "status": status})

    def _unfinished(self) -> str:
        states = [
            f"{name} ({waiting_reason(pod) or pod['status']['phase']})"
            for name, pod in self.pods().items()
            if not is_finished(pod)
        ]
        return f"Unfinished: {_few(tuple(states), 8) or 'none'}"


def _few(names: tuple[str, ...], most: int = 3) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
