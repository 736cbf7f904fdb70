"""A client that takes little of the CPU that it shares with what is measured."""

import json
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPSConnection
from typing import TypeVar

from chaos.client import Client
from chaos.referee import annotation
from sandbox import SandboxError
from sandbox.kubectl import Object
from sandbox.processes import Servers

THREADS = 8
# The API server closes a connection that has been idle for 90 s.
LONGEST_IDLE = 60
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
T = TypeVar("T")


def pods(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods"


def workloads(namespace: str) -> str:
    return f"/apis/kueue.x-k8s.io/v1beta2/namespaces/{namespace}/workloads"


def in_parallel(work: Callable[[T], object], items: Iterable[T]) -> None:
    threads = ThreadPoolExecutor(THREADS)
    try:
        list(threads.map(work, items))
    finally:
        threads.shutdown(cancel_futures=True)


class Connections(threading.local):
    current: HTTPSConnection | None = None
    last_used = 0.0


class Load:
    """Keeps a connection for each thread, and takes any refusal as an error."""

    def __init__(self, client: Client, servers: Servers) -> None:
        self.client, self.servers, self._own = client, servers, Connections()

    def call(self, method: str, path: str, body: Object | None = None) -> bytes:
        own = self._own
        if not own.current or time.monotonic() > own.last_used + LONGEST_IDLE:
            own.current = self.client.connect()
        own.last_used = time.monotonic()
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = self.client.headers | {"Content-Type": kind}
        own.current.request(method, path, json.dumps(body).encode() if body else None, headers)
        response = own.current.getresponse()
        answer = response.read()
        if response.status >= 300:
            raise SandboxError(f"{method} {path}: {response.status} {answer[:300]!r}")
        return answer

    def get(self, path: str) -> Object:
        answer: Object = json.loads(self.call("GET", path))
        return answer


class Sightings:
    """When a watch first showed each object of which `name_of` gives a name."""

    def __init__(
        self, load: Load, path: str, name_of: Callable[[Object], str | None], accept: str
    ) -> None:
        self.times: dict[str, float] = {}
        self._news, self._failure = threading.Condition(), ""
        self._servers, events = load.servers, load.client.watch(path, accept)
        while next(events)["type"] != "LISTED":
            pass
        threading.Thread(target=self._follow, args=(events, name_of), daemon=True).start()

    @staticmethod
    def of_bindings(load: Load) -> "Sightings":
        path = "/api/v1/pods?fieldSelector=spec.nodeName!%3D"
        return Sightings(load, path, lambda it: it["metadata"]["name"], METADATA)

    @staticmethod
    def of_releases(load: Load, path: str) -> "Sightings":
        def if_released(pod: Object) -> str | None:
            return pod["metadata"]["name"] if annotation(pod, "workload") else None

        return Sightings(load, path, if_released, METADATA)

    @staticmethod
    def of_admissions(load: Load, namespace: str) -> "Sightings":
        """For a queue with quota for all, where Kueue's first write is the admission."""

        def if_admitted(workload: Object) -> str | None:
            managers = (it["manager"] for it in workload["metadata"]["managedFields"])
            return workload["metadata"]["name"] if "kueue-admission" in managers else None

        return Sightings(load, workloads(namespace), if_admitted, METADATA)

    def _follow(self, events: Iterable[Object], name_of: Callable[[Object], str | None]) -> None:
        try:
            for event in events:
                now = time.monotonic()
                if name := name_of(event["object"]):
                    with self._news:
                        self.times.setdefault(name, now)
                        self._news.notify_all()
        # Every watch ends this way once its cluster is stopped.
        except Exception as error:
            with self._news:
                self._failure = f": the watch ended with {error!r}"
                self._news.notify_all()

    def wait_for(self, name: str, seconds: int = 600) -> float:
        with self._news:
            for _ in range(seconds):
                if self._news.wait_for(lambda: name in self.times or self._failure, 1):
                    break
                self._servers.check()
        if name not in self.times:
            raise SandboxError(f"gave up waiting for pod {name}{self._failure}")
        return self.times[name]
