"""Tollgate as a local process, with the shipped arguments, ServiceAccount and RBAC."""

import json
import re
import subprocess
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from . import ROOT, SandboxError
from .kubectl import Kubectl, Object, write_kubeconfig
from .processes import Servers, free_port
from .registry import answers

NAMESPACE = "tollgate-system"


def build(*arguments: str, target: str = "tollgate") -> Path:
    """Runs cargo, and returns where it put the target's executable."""
    command = ["cargo", *arguments, "--locked", "--message-format=json-render-diagnostics"]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    messages = (json.loads(line) for line in output.splitlines())
    return next(
        Path(it["executable"])
        for it in messages
        if it.get("executable") and it["target"]["name"] == target
    )


def registry_flags(address: str) -> list[str]:
    """With these, Tollgate contacts this registry and no other."""
    return [f"--insecure-registry={address}", f"--allowed-registry={address}"]


@dataclass
class Controller:
    servers: Servers
    command: list[str]

    @staticmethod
    def install(
        servers: Servers, kubectl: Kubectl, binary: Path, kustomization: str, registry: str
    ) -> "Controller":
        objects = kubectl.render("-k", kustomization)
        deployment = next(it for it in objects if it["kind"] == "Deployment")
        objects.remove(deployment)
        kubectl.apply(*objects)
        # This fails if the pod would break its namespace's restricted security level.
        kubectl(
            "create",
            "--dry-run=server",
            "--warnings-as-errors",
            "-f",
            "-",
            stdin=json.dumps(deployment),
        )
        return Controller.standing_in_for(deployment, servers, kubectl, binary, registry)

    @staticmethod
    def standing_in_for(
        deployment: Object, servers: Servers, kubectl: Kubectl, binary: Path, registry: str
    ) -> "Controller":
        pod = deployment["spec"]["template"]["spec"]
        token = kubectl(
            "create", "token", pod["serviceAccountName"], "-n", NAMESPACE, "--duration=720h"
        )
        cluster = kubectl.json("config", "view", "--minify", "--flatten")["clusters"][0]["cluster"]
        kubeconfig = servers.state / f"{pod['serviceAccountName']}.kubeconfig"
        write_kubeconfig(kubeconfig, cluster, token.strip())
        container = pod["containers"][0]
        command = [
            str(binary),
            *container["command"][1:],
            *container["args"],
            f"--kubeconfig={kubeconfig}",
            *registry_flags(registry),
        ]
        return Controller(servers, command)

    def spawn(self, name: str) -> "Replica":
        health, metrics = (f"127.0.0.1:{free_port()}" for _ in range(2))
        addresses = f"--health-addr={health}", f"--metrics-addr={metrics}"
        self.servers.start(name, *self.command, *addresses)
        return Replica(name, health, metrics)

    def start(self, name: str = "tollgate", seconds: int = 120) -> "Replica":
        replica = self.spawn(name)
        self.servers.wait_for("Tollgate to be ready", replica.is_ready, seconds)
        return replica


@dataclass
class Replica:
    name: str
    health: str
    metrics: str

    def is_ready(self) -> bool:
        return answers(f"http://{self.health}/readyz")

    def leads(self) -> bool:
        return self.metric("leader") == 1

    def metric(self, name: str) -> float:
        """The sum over its labels."""
        with urllib.request.urlopen(f"http://{self.metrics}/metrics", timeout=30) as page:
            values = re.findall(rf"^tollgate_{name}(?:{{.*}})? (.+)$", page.read().decode(), re.M)
        if not values:
            raise SandboxError(f"{self.name} has no metric {name}")
        return sum(map(float, values))
