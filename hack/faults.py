#!/usr/bin/env python3
"""Runs Tollgate under churn and faults on a real control plane, and judges every state."""

import argparse
import json
import os
import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from chaos import churn, proxy
from chaos.client import Client
from chaos.referee import Change, Referee, condition, holds_quota
from sandbox import CACHE, SandboxError, builds, cluster, control_plane, registry
from sandbox.controller import Controller
from sandbox.kubectl import Kubectl, Object, write_kubeconfig
from sandbox.kueue import Kueue
from sandbox.processes import Servers, run_script

KILLS_BETWEEN_RESTARTS = 40
HANDOVERS = 4
NO_LEASE = "--leader-elect=false"


class Witness:
    """Watches through an API server of its own, which no fault touches, so it misses nothing."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.changes: list[Change] = []
        self.now: dict[str, dict[str, Object]] = {"Pod": {}, "Workload": {}}
        self.threads: list[threading.Thread] = []
        self.errors: list[Exception] = []

    def in_background(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except (OSError, SandboxError) as error:
                self.errors.append(error)

        self.threads.append(threading.Thread(target=guarded, daemon=True))
        self.threads[-1].start()

    def follow(self, kind: str, path: str) -> None:
        listed = threading.Event()

        def record() -> None:
            for event in self.client.watch(path):
                if event["type"] == "LISTED":
                    listed.set()
                    continue
                change = Change(kind, event["type"] == "DELETED", event["object"])
                self.changes.append(change)
                uid = change.object["metadata"]["uid"]
                others = {key: it for key, it in self.now[kind].items() if key != uid}
                self.now[kind] = others if change.is_gone else others | {uid: change.object}

        self.in_background(record)
        listed.wait(30)

    def check(self) -> None:
        if not all(it.is_alive() for it in self.threads):
            raise SandboxError(f"a watch or the churn has stopped: {self.errors}")

    def unevicted(self) -> list[str]:
        victims = [it for it in self.now["Workload"].values() if condition(it, "Evicted")]
        return [it["metadata"]["name"] for it in victims if holds_quota(it)]

    def unfinished(self) -> list[str]:
        pods = [it for it in self.now["Pod"].values() if churn.is_queued(it)]
        stuck = [it for it in pods if not churn.is_finished(it)]
        holders = [it for it in self.now["Workload"].values() if holds_quota(it)]
        copies = self.client.send("GET", "/api/v1/podtemplates") or {"items": []}
        return [it["metadata"]["name"] for it in stuck + holders + copies["items"]]


class Victim:
    """A replica behind its own proxy. At first it takes no Lease, so two of them act at once."""

    def __init__(
        self, local: Controller, upstream: Client, name: str, seed: int, *flags: str
    ) -> None:
        self.servers, self.proxy = local.servers, proxy.Proxy(upstream, seed)
        token = json.loads((self.servers.state / "tollgate.kubeconfig").read_text())
        kubeconfig = write_kubeconfig(
            self.servers.state / f"{name}.kubeconfig",
            {"server": f"http://127.0.0.1:{self.proxy.server_port}"},
            token["users"][0]["user"]["token"],
        )
        command = [it for it in local.command if not it.startswith("--kubeconfig")]
        self.command = [*command, f"--kubeconfig={kubeconfig}", "--on-bypass=delete", *flags]
        self.replica = Controller(self.servers, [*self.command, NO_LEASE]).spawn(name)

    def restart_with_lease(self) -> None:
        self.servers.stop(self.replica.name, signal.SIGTERM)
        self.replica = Controller(self.servers, self.command).spawn(self.replica.name)

    def leads(self) -> bool:
        """Like a kubelet, this restarts a replica that gave up for want of its Lease."""
        if self.servers.exit_code(self.replica.name) == 2:
            self.restart_with_lease()
        return self.replica.is_ready() and self.replica.leads()

    def kill_somewhere(self, dice: random.Random) -> None:
        """While it starts, at any time after, or between a write and its answer."""
        moment = dice.choices(["start", "any", "write"], [1, 4, 5])[0]
        if moment != "start":
            self.servers.wait_for("Tollgate to be ready", self.replica.is_ready)
        time.sleep(dice.uniform(0, 0.3 if moment == "start" else 2))
        if moment == "write":
            self.proxy.sprung.clear()
            self.proxy.trap.release()
            self.servers.wait_for("Tollgate to write", lambda: self.proxy.sprung.wait(1))
        self.servers.check()
        self.servers.restart(self.replica.name)


def install_late(servers: Servers, kubectl: Kubectl, kueue: Kueue | None, first: Victim) -> str:
    """Installs the queueing API under a running Tollgate, and returns its version."""
    log = servers.state / f"{first.replica.name}.log"
    servers.wait_for("Tollgate to miss the CRDs", lambda: "CRDs" in log.read_text())
    if first.replica.is_ready():
        raise SandboxError("Tollgate is ready without the queueing API")
    if kueue:
        kueue.start(servers, kubectl)
    else:
        kubectl("apply", "-k", "config/embedded/crds")
        kubectl.wait_for_crds()
    versions = kubectl.json("get", "crd/workloads.kueue.x-k8s.io")["spec"]["versions"]
    return f"kueue.x-k8s.io/{max(it['name'] for it in versions)}"


def restart_servers(servers: Servers, kubectl: Kubectl, kueue: Kueue | None) -> None:
    servers.restart("kube-apiserver")
    control_plane.wait_until_ready(servers, kubectl)
    if kueue:
        time.sleep(3)
        servers.restart("kueue")


def hand_over(servers: Servers, victims: list[Victim]) -> None:
    """Terminates whichever replica leads."""

    def one_leads() -> bool:
        leaders[:] = [it for it in victims if it.leads()]
        return bool(leaders)

    leaders: list[Victim] = []
    servers.wait_for("a leader", one_leads)
    time.sleep(2)
    if all(it.leads() for it in [*victims, victims[0]]):
        raise SandboxError("two replicas lead")
    leaders[0].restart_with_lease()


def settle(servers: Servers, what: str, left: Callable[[], list[str]]) -> None:
    try:
        servers.wait_for(what, lambda: not left())
    except SandboxError as error:
        raise SandboxError(f"{error}. Left: {', '.join(left())}") from error


def run(servers: Servers, binary: Path, seed: int, kills: int) -> int:
    kueue, dice = Kueue.from_environment(), random.Random(seed)
    version = os.environ.get("KUBERNETES_VERSION", control_plane.NEWEST).split()[-1]
    print(f"Seed {seed}: Kubernetes {version}, {kueue or 'embedded admitter'}", flush=True)
    kubectl, calm = control_plane.start_apis(servers, version, ["kube-apiserver", "witness"])
    address = registry.start(servers)
    kustomization = "config" if kueue else "config/embedded"
    local = Controller.install(servers, kubectl, binary, kustomization, address)
    if not kueue:
        kubectl("delete", "-k", "config/embedded/crds")
    cluster.start_the_rest(servers, kubectl)
    kubectl.apply(*churn.priority_classes())

    witness = Witness(Client(calm.kubeconfig))
    image, minor = registry.push(address, "app", "amd64"), int(version.split(".")[1])
    users = churn.Churn(witness.client, image, seed, has_gates=minor >= 27)
    witness.follow("Pod", churn.PODS)

    def keep_churning() -> None:
        while True:
            users.step(list(witness.now["Pod"].values()))
            time.sleep(0.1)

    witness.in_background(keep_churning)
    upstream = Client(kubectl.kubeconfig)
    victims = [Victim(local, upstream, "tollgate-a", seed)]
    api = install_late(servers, kubectl, kueue, victims[0])
    workloads = f"/apis/{api}/workloads"
    servers.wait_for(
        "the witness to serve Workloads", lambda: witness.client.send("GET", workloads)
    )
    witness.follow("Workload", workloads)
    kubectl.apply(*churn.queues(api))

    restarts = 0
    for done in range(kills):
        if done == kills // 3:
            victims.append(
                Victim(local, upstream, "tollgate-b", seed + 1, "--evict-with=eviction-api")
            )
        if done % KILLS_BETWEEN_RESTARTS == min(kills, KILLS_BETWEEN_RESTARTS) // 2:
            restart_servers(servers, kubectl, kueue)
            restarts += 1
        dice.choice(victims).kill_somewhere(dice)
        witness.check()

    for victim in victims:
        victim.restart_with_lease()
    for _ in range(HANDOVERS):
        hand_over(servers, victims)

    users.phase = "still"
    for victim in victims:
        victim.proxy.is_calm = True
    # Long enough for a late request to land.
    time.sleep(4)
    servers.wait_for("a leader", lambda: any([it.leads() for it in victims]))
    # Finishing the pods would hide an eviction that is stuck.
    settle(servers, "the evictions to end", witness.unevicted)
    users.phase = "draining"
    settle(servers, "the pods to finish", witness.unfinished)
    witness.check()

    referee = Referee(users.deleted_by_users)
    events = kubectl.json("get", "events", "--field-selector=source=tollgate")["items"]
    referee.replay(list(witness.changes), events)
    history = (json.dumps(vars(it)) for it in witness.changes)
    (servers.state / "history.jsonl").write_text("\n".join(history))
    injected = sum((it.proxy.injected for it in victims), Counter[str]())
    counts = {
        "kill -9": kills,
        "change of leader": HANDOVERS,
        "restart of the API server" + (" and Kueue" if kueue else ""): restarts,
        **{it: injected[it] for it in proxy.KINDS},
        "state judged": len(witness.changes),
        "pod released": len(referee.released),
        "member of a group released": len(referee.released_members),
        "pod preempted": len(referee.preempted),
    }
    return report(servers, referee, counts)


def report(servers: Servers, referee: Referee, counts: dict[str, int]) -> int:
    for what, count in (counts | {"pod resubmitted": len(referee.resubmitted)}).items():
        print(f"{count:7} x {what}")
    failures = [f"{fault}, at revision {at}" for fault, at in referee.faults.items()]
    failures += [f"the run had no {what}" for what, count in counts.items() if not count]
    logs = servers.state.glob("tollgate-*.log")
    failures += [f"{it.name} shows a panic" for it in logs if "panicked" in it.read_text()]
    if failures:
        print("FAILED:", *failures[:20], f"The logs are in {servers.state}", sep="\n  ")
    else:
        print("No quota was exceeded, no wrong pod deleted, and nothing is stuck or held.")
    return int(bool(failures))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="seeds every choice, but not timing")
    parser.add_argument("--kills", type=int, default=24, help="how often to kill Tollgate")
    builds.add_options(parser)
    options = parser.parse_args()
    binary = builds.chosen(options)
    servers = Servers(CACHE / "faults")
    servers.reset()
    try:
        return run(servers, binary, options.seed, options.kills)
    finally:
        servers.stop_all()


if __name__ == "__main__":
    run_script(main)
