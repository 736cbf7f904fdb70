"""A cluster with the queue of examples/, and what each launcher's test does to it."""

import contextlib
import json
import os
import re
import signal
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from sandbox import ROOT, SandboxError, registry
from sandbox.cluster import Cluster
from sandbox.kubectl import Object
from sandbox.processes import Servers, slowdown

PROGRAMS = Path(__file__).with_name("programs")
QUEUE_LABEL = "tollgate.dev/queue"
RIVAL = "high-priority-pod"
# No node has this architecture.
IMPOSSIBLE = "s390x"
WORKLOADS = "workloads.kueue.x-k8s.io"

T = TypeVar("T")


class Launcher(Protocol):
    def install(self) -> Path:
        """Returns the folder of its programs."""

    def play(self, stage: "Stage") -> Iterator[str]:
        """Yields what each step has shown."""


@dataclass
class Process:
    child: "subprocess.Popen[bytes]"
    log: Path

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise SandboxError(otherwise)


def uid(pod: Object) -> str:
    return str(pod["metadata"]["uid"])


def is_running(pod: Object) -> bool:
    return pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]


def is_queued(pod: Object) -> bool:
    conditions = pod["status"].get("conditions", [])
    return "nodeName" not in pod["spec"] and any(
        it["type"] == "tollgate.dev/Admitted" and it["reason"] == "Pending" for it in conditions
    )


class Stage:
    def __init__(self, servers: Servers, cluster: Cluster) -> None:
        self.servers, self.kubectl, self.registry = servers, cluster.kubectl, cluster.registry
        self.home = servers.state / "home"
        self._processes: list[Process] = []

    def __enter__(self) -> "Stage":
        self.home.mkdir()
        self.kubectl("apply", "-f", "examples/queue.yaml", "-f", "examples/priorities.yaml")
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
        with contextlib.suppress(SandboxError):
            objects = self.kubectl("get", f"pods,{WORKLOADS},events", "-A", "--output=yaml")
            (self.servers.state / "objects.yaml").write_text(objects)

    def recipe(self, heading: str, architecture: str = "amd64") -> str:
        """The first code block under a heading of the page. Only its images' registry changes."""
        page = (ROOT / "docs/recipes.md").read_text()
        section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
        if not (block := re.search(r"```\w+\n(.*?)```", section, re.DOTALL)):
            raise SandboxError(f"docs/recipes.md has no code under {heading!r}")
        return re.sub(
            r"registry\.example\.com/([\w-]+):[\w.]+",
            lambda image: registry.push(self.registry, f"{architecture}/{image[1]}", architecture),
            block[1],
        )

    def write(self, name: str, text: str) -> Path:
        path = self.home / name
        path.write_text(text)
        return path

    def start(self, name: str, program: Path, *arguments: str | Path, **variables: str) -> Process:
        """It inherits no variable, so that no setting or credential of the caller's reaches it."""
        environment = {
            "HOME": str(self.home),
            "PATH": f"{program.parent}{os.pathsep}{os.defpath}",
            "KUBECONFIG": str(self.kubectl.kubeconfig),
            "PYTHONUNBUFFERED": "1",
            "LANG": "C.UTF-8",
        }
        log = self.servers.state / f"{name}.log"
        with log.open("wb") as output:
            child = subprocess.Popen(
                [program, *arguments],
                cwd=self.home,
                env=environment | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._processes.append(Process(child, log))
        return self._processes[-1]

    def until(self, what: str, find: Callable[[], T | None]) -> T:
        found: list[T] = []

        def look() -> bool:
            if value := find():
                found.append(value)
            elif self._processes and (last := self._processes[-1]).child.poll():
                raise SandboxError(f"the launcher failed while waiting for {what}; see {last.log}")
            return bool(found)

        self.servers.wait_for(what, look, int(120 * slowdown()), interval=1)
        return found[0]

    def says(self, process: Process, text: str) -> None:
        self.until(f"{text!r} in {process.log.name}", lambda: text in process.output())

    def succeeds(self, process: Process) -> None:
        self.until(f"the end of {process.log.stem}", lambda: process.child.poll() == 0)

    def pods(self, selector: str = "") -> list[Object]:
        """The launcher's, in any namespace."""
        others = f"--field-selector=metadata.name!={RIVAL}"
        return list(self.kubectl.json("get", "pods", "-A", others, "-l", selector)["items"])

    def queued(self, count: int = 1, selector: str = "") -> list[Object]:
        """Waits until that many pods wait for quota, and there is no other."""

        def find() -> list[Object] | None:
            pods = self.pods(selector)
            return pods if len(pods) == count and all(map(is_queued, pods)) else None

        return self.until(f"{count} of the launcher's pods to be queued", find)

    def running(self, selector: str = "") -> Object:
        pod = self.until(
            "a pod to run", lambda: next(filter(is_running, self.pods(selector)), None)
        )
        flavor = pod["metadata"].get("annotations", {}).get("tollgate.dev/flavors")
        expect(flavor == pod["spec"]["nodeName"] == "spot", "a pod runs outside its flavor")
        return pod

    def take_quota(self, queue: str = "user-queue") -> None:
        """Runs a pod that needs the whole queue, and preempts whatever is there."""
        (pod,) = self.kubectl.render("-f", "examples/pod-highpriority.yaml")
        pod["metadata"]["labels"][QUEUE_LABEL] = queue
        pod["spec"]["containers"][0]["image"] = registry.push(self.registry, "rival", "amd64")
        self.kubectl.apply(pod)
        self.until(f"{RIVAL} to run", lambda: is_running(self.kubectl.json("get", "pod", RIVAL)))

    def free_quota(self) -> None:
        self.kubectl("delete", "pod", RIVAL)

    def preempt(self, pod: Object, queue: str = "user-queue") -> None:
        self.take_quota(queue)
        about = f"--field-selector=reason=Preempted,involvedObject.uid={uid(pod)}"
        self.until("a Preempted Event", lambda: self.kubectl("get", "events", "-A", about))
        self.until("the preempted pod to go", lambda: uid(pod) not in map(uid, self.pods()))

    def finish(self, pod: Object) -> None:
        """Reports what a kubelet would once the containers had exited with 0."""
        ended = {"ready": False, "state": {"terminated": {"exitCode": 0, "reason": "Completed"}}}
        containers = [it | ended for it in pod["status"]["containerStatuses"]]
        patch = json.dumps({"status": {"phase": "Succeeded", "containerStatuses": containers}})
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        how = "--subresource=status", "--type=merge"
        self.kubectl("patch", "pod", name, "-n", namespace, *how, "--patch", patch)

    def nothing_is_left(self) -> None:
        self.until(
            "every pod and Workload to go",
            lambda: not self.kubectl("get", f"pods,{WORKLOADS}", "-A", "--output=name"),
        )
