"""A control plane with Kueue and Tollgate, and a watched copy of what scenarios look at."""

import queue
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http.client import HTTPException
from pathlib import Path

from benchmark.load import Load
from chaos.client import Client
from sandbox import SandboxError, control_plane
from sandbox.cluster import install_nfd
from sandbox.controller import Controller
from sandbox.kubectl import Object
from sandbox.kueue import Kueue, exempt_our_pods
from sandbox.processes import Servers

from . import kubelet, objects

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
WATCHED = {
    "pods": "/api/v1",
    "serviceaccounts": "/api/v1",
    "workloads": f"/apis/{objects.KUEUE}",
    "clusterqueues": f"/apis/{objects.KUEUE}",
    "provisioningrequests": "/apis/autoscaling.x-k8s.io/v1",
}


class Cluster:
    def __init__(self, servers: Servers, version: str, kueue: Kueue, settings: Object) -> None:
        self.servers, self._kueue, self._settings = servers, kueue, settings
        # With etcd 3.4, that feature breaks the watches that MultiKueue keeps on a worker.
        self.kubectl = control_plane.start_api(servers, version, "--feature-gates=WatchList=false")
        self.api = Load(Client(self.kubectl.kubeconfig), servers)
        # With the certificate inside, as MultiKueue wants it.
        self.kubeconfig = self.kubectl("config", "view", "--flatten")
        kueue.start(servers, self.kubectl, kueue.shipped_workers() | settings)
        exempt_our_pods(self.kubectl)
        self._serve_one_version()
        install_nfd(self.kubectl)
        control_plane.start_controllers(servers, self.kubectl, "--kube-api-qps=200")
        self.kubectl.apply(*objects.shared())

        self._lock = threading.Lock()
        # By kind and namespace, and then by name.
        self._objects: dict[tuple[str, str], dict[str, Object]] = defaultdict(dict)
        # By the UID of an object, the pods that have ever owned it.
        self._owners: dict[str, set[str]] = defaultdict(set)
        self._changed_pods: queue.Queue[Object] = queue.Queue()
        self._threads: list[threading.Thread] = []
        self._in_background(self._play_kubelets)
        for kind in WATCHED:
            self._in_background(partial(self._follow, kind))

    def _serve_one_version(self) -> None:
        """The API server would have Kueue convert every change, for a cache that nobody reads."""
        for plural in ("workloads", "clusterqueues", "localqueues"):
            path = f"{CRDS}/{plural}.kueue.x-k8s.io"
            patch = [
                {"op": "replace", "path": f"/spec/versions/{index}/served", "value": it["storage"]}
                for index, it in enumerate(self.api.get(path)["spec"]["versions"])
            ]
            self.api.client.require("PATCH", path, patch)

    def start_tollgate(self, binary: Path, registry: str) -> None:
        Controller.install(self.servers, self.kubectl, binary, "config", registry).start()

    def configure(self, settings: Object) -> None:
        """Tollgate runs on, and has to notice."""
        if settings != self._settings:
            workers = self._kueue.shipped_workers()
            self._kueue.restart_with(self.servers, self.kubectl, workers | settings)
            self._settings = settings

    def all(self, kind: str, namespace: str = "") -> dict[str, Object]:
        with self._lock:
            return dict(self._objects[kind, namespace])

    def has_owned(self, pod: str, workload: Object) -> bool:
        with self._lock:
            return pod in self._owners[workload["metadata"]["uid"]]

    def check(self) -> None:
        self.servers.check()
        if not all(it.is_alive() for it in self._threads):
            raise SandboxError(f"a watch has stopped; the logs are in {self.servers.state}")

    def _in_background(self, work: Callable[[], None]) -> None:
        def until_the_api_goes() -> None:
            # Either the suite is over, or `check` will say so.
            with suppress(OSError, HTTPException):
                work()

        self._threads.append(threading.Thread(target=until_the_api_goes, daemon=True))
        self._threads[-1].start()

    def _follow(self, kind: str) -> None:
        for event in self.api.client.watch(f"{WATCHED[kind]}/{kind}"):
            if event["type"] == "LISTED":
                continue
            metadata = event["object"]["metadata"]
            owners = {
                it["name"] for it in metadata.get("ownerReferences", []) if it["kind"] == "Pod"
            }
            with self._lock:
                self._owners[metadata["uid"]] |= owners
                known = self._objects[kind, metadata.get("namespace", "")]
                known[metadata["name"]] = event["object"]
                if event["type"] == "DELETED":
                    del known[metadata["name"]]
                elif kind == "pods":
                    self._changed_pods.put(event["object"])

    def _play_kubelets(self) -> None:
        while True:
            kubelet.tend(self.api.client, self._changed_pods.get())
