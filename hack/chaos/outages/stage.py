"""The cluster that all scenarios share. Only the main thread starts and stops its servers."""

import contextlib
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from sandbox import SandboxError, cluster, control_plane, registry, tools
from sandbox.controller import Controller
from sandbox.kubectl import Object
from sandbox.kueue import Kueue
from sandbox.processes import Servers

from ..churn import priority_classes
from ..client import Client
from ..referee import Change
from .referee import Referee

TOLLGATE, KUEUE, SCHEDULER = "tollgate", "kueue", "kube-scheduler"
READY_SECONDS = 10


class Stage:
    def __init__(self, servers: Servers, binary: Path, version: str, kueue: Kueue | None) -> None:
        self.servers, self.kueue, self.minor = servers, kueue, int(version.split(".")[1])
        # Installed now, or several scenarios would install it at once.
        tools.program("oras")
        self.kubectl = kubectl = control_plane.start_api(servers, version)
        self.client = Client(kubectl.kubeconfig)
        self.registry = registry.start(servers)
        if kueue:
            kueue.start(servers, kubectl)
        kustomization = "config" if kueue else "config/embedded"
        self._installed = Controller.install(servers, kubectl, binary, kustomization, self.registry)
        cluster.install_nfd(kubectl)
        control_plane.start_controllers(servers, kubectl, "--kube-api-qps=200")
        kubectl.apply(*priority_classes())
        versions = kubectl.json("get", "crd/workloads.kueue.x-k8s.io")["spec"]["versions"]
        self.api = f"kueue.x-k8s.io/{max(it['name'] for it in versions)}"

        self.referee = Referee()
        # Guards the referee's tables and the history.
        self.lock = threading.Lock()
        self.history: list[tuple[float, Change]] = []
        self.stopped: str | None = None
        self._tollgate = self._installed
        self._waits_for_pods_ready = False
        self._threads: list[threading.Thread] = []
        self._in_background(lambda: self._follow("Pod", "/api/v1/pods"))
        self._in_background(lambda: self._follow("Workload", f"/apis/{self.api}/workloads"))

    def _in_background(self, work: Callable[[], None]) -> None:
        self._threads.append(threading.Thread(target=work, daemon=True))
        self._threads[-1].start()

    def _follow(self, kind: str, path: str) -> None:
        try:
            for event in self.client.watch(path):
                if event["type"] != "LISTED":
                    change = Change(kind, event["type"] == "DELETED", event["object"])
                    with self.lock:
                        self.history.append((time.time(), change))
                        self.referee.judge(change)
        except OSError:
            # The API server has gone: either the run is over, or `check` will say so.
            return

    def check(self) -> None:
        self.servers.check()
        if not all(it.is_alive() for it in self._threads):
            raise SandboxError("a watch has stopped")
        with self.lock:
            if self.stopped in (TOLLGATE, KUEUE):
                self.referee.excuse_idle_quota()
            self.referee.judge_idle_quota(time.monotonic())

    def start_tollgate(self, flags: list[str], registries: list[str]) -> None:
        """It takes no Lease, so that it acts at once after a kill."""
        hosts = [f"--{how}-registry={it}" for it in registries for how in ("allowed", "insecure")]
        command = [*self._installed.command, "--leader-elect=false", *hosts, *flags]
        self._tollgate = Controller(self.servers, command)
        self._start(TOLLGATE)

    def make_kueue_wait_for_pods_ready(self) -> None:
        if self.kueue and not self._waits_for_pods_ready:
            setting: Object = {"timeout": f"{READY_SECONDS}s", "blockAdmission": False}
            if self.kueue.api_version() == "v1beta1":
                setting["enable"] = True
            self.kueue.restart_with(self.servers, self.kubectl, {"waitForPodsReady": setting})
            self._waits_for_pods_ready = True

    def stop(self, server: str) -> None:
        self.servers.stop(server)
        self.stopped = server

    def resume(self) -> None:
        if self.stopped:
            self._start(self.stopped)
            self.stopped = None

    @contextlib.contextmanager
    def tollgate_frozen(self) -> Iterator[None]:
        """Unlike a restart, this leaves it all that it knows."""
        pid = self.servers.pids()[TOLLGATE]
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def _start(self, server: str) -> None:
        if server == TOLLGATE:
            self._tollgate.start(TOLLGATE)
        else:
            self.servers.start_again(server)
        if server == KUEUE and self.kueue:
            self.kueue.wait_until_ready(self.servers, self.kubectl)
        with self.lock:
            self.referee.excuse_idle_quota()

    def save_history(self) -> None:
        with self.lock:
            lines = [json.dumps({"time": at, **vars(change)}) for at, change in self.history]
        (self.servers.state / "history.jsonl").write_text("\n".join(lines))
