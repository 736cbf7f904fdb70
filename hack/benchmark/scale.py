"""Tollgate in a large cluster with a long line of waiting pods."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain

from sandbox import SandboxError, control_plane, registry
from sandbox.controller import Replica

from . import meters, objects, table
from .backlogs import Backlog, Identical, Mixed
from .load import in_parallel, pods
from .probes import Probes
from .stage import Contender, Programs, Stage, staged

# A longer line is measured at this length too.
USUAL_PODS = 10_000
IDLE_SECONDS = 60
HEARTBEATS = 1000
CHANGES = 3
# Longer than Tollgate waits before it reconciles every waiting pod.
AFTERMATH_SECONDS = 6
START_SECONDS = 900
FLAVOR = f"/apis/{objects.KUEUE}/resourceflavors/spot"
LARGE_KINDS = {"nodefeatures", "nodes", "pods", "workloads"}

Row = tuple[str, str]


@dataclass
class Cost:
    cpu: float
    writes: int
    reconciles: int


class Scale:
    def __init__(self, stage: Stage, backlog: Backlog, nodes: int) -> None:
        assert stage.controller
        self.stage, self.controller, self.nodes = stage, stage.controller, nodes
        self.replica: Replica = self.controller.start(seconds=START_SECONDS)
        self.audit, self.probes = meters.Audit(stage.servers), Probes(stage)
        self.backlog, self.waiting, self.cpu_per_pod = backlog, 0, 0.0
        backlog.prepare(stage)

    def cost_of(self, *steps: Callable[[], object]) -> Cost:
        def reading() -> tuple[float, float]:
            return self.stage.cpu_seconds()["tollgate"], self.replica.metric("reconciles_total")

        self.audit.news()
        before = reading()
        for step in steps:
            step()
        cpu, reconciles = (now - then for now, then in zip(reading(), before, strict=True))
        return Cost(cpu, sum(it.is_write for it in self.audit.news()), int(reconciles))

    def memory(self, when: str) -> Row:
        mib = meters.peak_mib(self.stage.servers.pids()["tollgate"])
        return f"Peak memory, {when}", f"{mib:.0f} MiB"

    def create_up_to(self, count: int) -> None:
        def create(index: int) -> None:
            pod = self.backlog.pod(index)
            self.stage.load.call("POST", pods(pod["metadata"]["namespace"]), pod)
            self.waiting += 1

        in_parallel(create, range(self.waiting, count))

    def wait_until_reported(self) -> None:
        """Until every waiting pod has its Workload and a condition that says why it waits."""
        audit, reported = meters.Audit(self.stage.servers), set[str]()

        def are_all_reported() -> bool:
            time.sleep(1)
            patched = (it.name for it in audit.news() if it.is_write and it.resource == "pods")
            reported.update(it for it in patched if it.startswith("waiting-"))
            return len(reported) >= self.waiting

        self.stage.servers.wait_for("every pod's condition", are_all_reported, 3600)
        self.stage.wait_until_quiet()

    def growth(self, count: int) -> Iterator[Row]:
        quiet, first = self.probes.take_all(), max(1, count // 10)
        small = self.cost_of(lambda: self.create_up_to(first), self.wait_until_reported)
        yield f"CPU for each of the first {first:,} pods", f"{1000 * small.cpu / first:.2f} ms"
        yield from self.changes()

        busy: dict[str, float] = {}

        def flood() -> None:
            with ThreadPoolExecutor(1) as background:
                creating = background.submit(self.create_up_to, count)
                while self.waiting < count // 2 and not creating.done():
                    time.sleep(0.1)
                busy["backlog"] = self.replica.metric("backlog")
                busy.update(self.probes.take_all())
                creating.result()
            self.wait_until_reported()

        each = self.cost_of(flood).cpu / (count - first)
        ratio = each * first / max(small.cpu, 0.01)
        yield (
            f"CPU for each of the next {count - first:,}",
            f"{1000 * each:.2f} ms, {ratio:.2f} times that",
        )
        self.cpu_per_pod = (small.cpu + each * (count - first)) / count
        yield "CPU for each of them all", f"{1000 * self.cpu_per_pod:.2f} ms"
        yield "Backlog in the middle of that flood", f"{busy['backlog']:,.0f} pods"
        for name, usual in quiet.items():
            yield name, f"{busy[name]:.2f} s in the flood, {busy[name] / usual:.1f} times the usual"
        yield from self.changes()

    def further(self, count: int) -> Iterator[Row]:
        """Lengthens the line, and measures again whatever depends on its length."""
        added = count - self.waiting
        if added <= 0:
            return
        cost = self.cost_of(lambda: self.create_up_to(count), self.wait_until_reported)
        yield f"CPU for each of a further {added:,}", f"{1000 * cost.cpu / added:.2f} ms"
        yield from self.changes()
        for name, result in chain(self.rest(), self.restart()):
            yield f"{name}, with {count:,} pods waiting", result

    def changes(self) -> Iterator[Row]:
        def node(value: str) -> None:
            path = f"/api/v1/nodes/{objects.node_name(0)}"
            self.stage.load.call("PATCH", path, {"metadata": {"labels": {"change": value}}})

        def flavor(value: str) -> None:
            tolerations = [{"key": "change", "value": value, "effect": "NoSchedule"}]
            self.stage.load.call("PATCH", FLAVOR, {"spec": {"tolerations": tolerations}})

        def repeat(change: Callable[[str], None]) -> Cost:
            def work() -> None:
                for index in range(CHANGES):
                    change(f"{self.waiting}-{index}")
                    time.sleep(AFTERMATH_SECONDS)
                    self.stage.wait_until_quiet()

            return self.cost_of(work)

        for change in (node, flavor):
            cost = repeat(change)
            yield (
                f"A change to a {change.__name__}, with {self.waiting:,} pods waiting",
                f"{1000 * cost.cpu / CHANGES:.0f} ms of CPU, {cost.writes / CHANGES:.1f} writes",
            )

    def rest(self) -> Iterator[Row]:
        cost = self.cost_of(lambda: time.sleep(IDLE_SECONDS))
        yield f"{IDLE_SECONDS} s without a change", f"{cost.cpu:.2f} s of CPU, {cost.writes} writes"

        def beat(index: int) -> None:
            now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + index))
            ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": now}
            path = f"/api/v1/nodes/{objects.node_name(index % self.nodes)}/status"
            self.stage.load.call("PATCH", path, {"status": {"conditions": [ready]}})

        cost = self.cost_of(
            lambda: in_parallel(beat, range(HEARTBEATS)), lambda: time.sleep(AFTERMATH_SECONDS)
        )
        yield (
            f"{HEARTBEATS:,} node heartbeats",
            f"{cost.cpu:.2f} s of CPU, {cost.writes} writes, {cost.reconciles} pods woken",
        )
        yield self.memory("so far")

    def restart(self) -> Iterator[Row]:
        stage = self.stage
        stage.servers.stop("tollgate", signal.SIGTERM)
        images = {"no": registry.push(stage.registry, "plain", "amd64"), "a": stage.image}
        names = {key: self.probes.create_elsewhere(image) for key, image in images.items()}
        started, cpu = time.monotonic(), stage.cpu_seconds()
        self.replica = self.controller.spawn("tollgate")
        for key, name in names.items():
            seconds = self.probes.releases.wait_for(name) - started
            yield f"Restart to the release of a pod with {key} spec", f"{seconds:.1f} s"
        used = {name: now - cpu.get(name, 0) for name, now in stage.cpu_seconds().items()}
        theirs = used["kube-apiserver"] + used["etcd"]
        yield (
            "CPU until then",
            f"{used['tollgate']:.1f} s, and {theirs:.1f} s in the API server and etcd",
        )
        stage.servers.wait_for("Tollgate to be ready", self.replica.is_ready, START_SECONDS, 1)
        yield "Restart to readiness", f"{time.monotonic() - started:.0f} s"
        stage.wait_until_quiet()
        yield self.memory("after the restart")

    def relist(self) -> Iterator[Row]:
        """A restart of the API server expires every watch."""
        servers, listed = self.stage.servers, set[str]()
        servers.stop("tollgate", signal.SIGTERM)
        # It could take longer than the Lease lasts.
        self.controller.command.append("--leader-elect=false")
        self.replica = self.controller.start(seconds=START_SECONDS)
        self.stage.wait_until_quiet()
        # Neither has a further part, and their own lists would take minutes.
        for name in servers.pids().keys() & {"kube-controller-manager", "kube-scheduler", "kueue"}:
            servers.stop(name)
        self.stage.kubectl("create", "configmap", "a-later-revision")
        self.audit.news()
        servers.restart("kube-apiserver")
        control_plane.wait_until_ready(servers, self.stage.kubectl)

        def has_relisted() -> bool:
            listed.update(it.resource for it in self.audit.news() if it.verb == "list")
            return listed >= LARGE_KINDS

        servers.wait_for("Tollgate to list everything again", has_relisted, 600)
        self.stage.wait_until_quiet()
        yield self.memory("after a start and a relist")


def measure(
    contenders: list[Contender], programs: Programs, backlog: Backlog, count: int, nodes: int
) -> list[float]:
    """Shows a table, and returns each contender's CPU seconds for each of the first pods."""
    first = min(count, USUAL_PODS)
    results: dict[str, list[str]] = {"": ["", *(it.title for it in contenders)]}
    costs = []
    for contender in contenders:
        with staged(contender, programs) as stage:
            print(f"{contender.title}: creating {nodes:,} nodes and features", file=sys.stderr)
            stage.add_nodes(nodes, backlog.flavors)
            scale = Scale(stage, backlog, nodes)
            usual = chain(scale.growth(first), scale.rest(), scale.restart())
            for name, result in chain(usual, scale.further(count), scale.relist()):
                print(f"{name}: {result}", file=sys.stderr)
                results.setdefault(name, [name]).append(result)
            costs.append(scale.cpu_per_pod)
    table.show(f"{count:,} waiting {backlog.title}, on {nodes:,} nodes", list(results.values()))
    return costs


def identical(contenders: list[Contender], programs: Programs, count: int, nodes: int) -> None:
    if count < 100:
        raise SandboxError("scale needs at least 100 pods")
    measure(contenders, programs, Identical(), count, nodes)


def mixed(contenders: list[Contender], programs: Programs, count: int, nodes: int) -> None:
    """With a tenth of everything but the flavors, and then in full."""
    if count < 1000 or count % 100 or nodes < 1000:
        raise SandboxError(
            "mixed needs 1000 nodes or more, and 1000 pods or more, in whole hundreds"
        )
    tenths, wholes = (
        measure(contenders, programs, Mixed(count // part), count // part, nodes // part)
        for part in (10, 1)
    )
    for contender, tenth, whole in zip(contenders, tenths, wholes, strict=True):
        print(f"{contender.title}: in full, a pod costs {whole / tenth:.2f} times as much")
