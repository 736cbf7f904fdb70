#!/usr/bin/env python3
"""Shows Tollgate's main job on a throw-away cluster. Fails if the cluster does anything else."""

import json
import os
import shlex
import subprocess
import textwrap
from pathlib import Path

from sandbox import CACHE, SandboxError, cluster, control_plane, controller, registry
from sandbox.kubectl import Kubectl, Object
from sandbox.kueue import Kueue
from sandbox.processes import Servers, run_script

PODS = "NAME:.metadata.name,STATUS:.status.phase,NODE:.spec.nodeName"


class Demo:
    def __init__(self, servers: Servers, kubectl: Kubectl, binary: Path) -> None:
        self.servers, self.kubectl, self.binary = servers, kubectl, binary

    def ask(self, command: str, expected: str) -> None:
        """Shows a command's answer once that holds `expected`."""

        def answer() -> str:
            words: list[str | Path] = [self.binary, *shlex.split(command)]
            access = os.environ | {"KUBECONFIG": str(self.kubectl.kubeconfig)}
            return subprocess.run(
                words, env=access, stdout=subprocess.PIPE, text=True, check=False
            ).stdout

        self.servers.wait_for(f"`{command}` to say {expected!r}", lambda: expected in answer())
        print(f"  $ tollgate {command}")
        print(textwrap.indent(answer(), "  "), end="")

    def show(self, command: str, *hidden: str) -> None:
        print(f"  $ kubectl {command}")
        print(textwrap.indent(self.kubectl(*shlex.split(command), *hidden), "  "), end="")

    def show_pods(self) -> None:
        self.show("get pods", f"--output=custom-columns={PODS}")

    def submit_copy(self, example: str, name: str, image: str | None = None) -> None:
        (pod,) = self.kubectl.render("-f", example)
        pod["metadata"]["name"] = name
        container = pod["spec"]["containers"][0]
        container["image"] = image or container["image"]
        print(f"  # {example} as {name}" + (f", with {image}" if image else ""))
        print("  $ kubectl apply -f -")
        print(" ", self.kubectl("apply", "-f", "-", stdin=json.dumps(pod)), end="")

    def expect_on(self, name: str, node: str) -> Object:
        def pod() -> Object:
            return self.kubectl.json("get", "pod", name)

        self.servers.wait_for(f"{name} to run", lambda: pod()["status"]["phase"] == "Running")
        if (found := pod()["spec"]["nodeName"]) != node:
            raise SandboxError(f"{name} runs on {found}, not on {node}")
        return pod()


def say(text: str) -> None:
    print("\n" + textwrap.fill(text, 80, subsequent_indent="   "), flush=True)


def queueing(demo: Demo) -> None:
    say("1. A pod is admitted to the spot node. Its queue has one CPU of quota.")
    demo.show("apply -f examples/queue.yaml -f examples/priorities.yaml")
    demo.show("apply -f examples/pod.yaml")
    for added in demo.expect_on("sample-pod", "spot")["spec"]["tolerations"]:
        if added["effect"] == "NoSchedule":
            value = f"={added['value']}" if "value" in added else ""
            print(f"  Tollgate added a toleration for {added['key']}{value}")
    demo.show_pods()

    say("2. A second pod waits, and says why.")
    demo.submit_copy("examples/pod.yaml", "second-pod")
    demo.ask("explain second-pod", "is waiting for quota")

    say("3. A high-priority pod preempts the first, as foretold.")
    demo.ask("explain -f examples/pod-highpriority.yaml", "after preempting")
    demo.show("apply -f examples/pod-highpriority.yaml")
    demo.expect_on("high-priority-pod", "spot")
    demo.ask("explain sample-pod", "was preempted")
    demo.show_pods()


def images(demo: Demo, address: str) -> None:
    folder = "examples/image-compatibility"
    say(
        "4. An image is steered. Its queue prefers spot, but its spec needs an Intel CPU and the "
        "ata_generic module, which only the regular node has."
    )
    demo.show(f"apply -f {folder}/1-spec.yaml -f {folder}/2-queue.yaml")
    demo.submit_copy(
        f"{folder}/3-pod.yaml", "ata-tools", registry.push(address, "examples/ata-tools", "amd64")
    )
    demo.expect_on("ata-tools", "regular")
    demo.show_pods()

    say("5. An impossible image is held. It gets no Workload, so it takes no quota.")
    demo.submit_copy(
        f"{folder}/3-pod.yaml", "mainframe", registry.push(address, "examples/mainframe", "s390x")
    )
    demo.ask("explain mainframe", "is held for its images")
    demo.ask("status", "1 IncompatibleImage")
    if "mainframe" in demo.kubectl("get", "workloads.kueue.x-k8s.io", "--output=name"):
        raise SandboxError("the held pod has a Workload")


def cuda(demo: Demo, address: str) -> None:
    say(
        "6. A CUDA 13 image is steered past the spot node's old driver. It has no spec: its config "
        "and the labels of GPU Feature Discovery say enough."
    )
    for node, driver in (("spot", "470.82.01"), ("regular", "580.65.06")):
        gpu = json.dumps({"status": {"allocatable": {"nvidia.com/gpu": 1}}})
        demo.kubectl("patch", "node", node, "--subresource=status", "--type=merge", "-p", gpu)
        demo.show(f"label node {node} nvidia.com/cuda.driver-version.full={driver}")
    env = "CUDA_VERSION=13.0.1", "NVIDIA_REQUIRE_CUDA=cuda>=13.0"
    image = registry.push(address, "examples/train", "amd64", *env)
    demo.ask(f"check --gpu {image}", "1 compatible, 1 incompatible")
    demo.show("apply -f examples/cuda/queue.yaml")
    demo.submit_copy("examples/cuda/pod.yaml", "train", image)
    demo.expect_on("train", "regular")
    demo.show_pods()


def main() -> int:
    kueue, binary = Kueue.from_environment(), controller.build("build")
    servers = Servers(CACHE / "demo")
    admitter = kueue or "its embedded admitter"
    say(f"Starting Kubernetes {control_plane.NEWEST}, a registry and Tollgate with {admitter}.")
    print("Everything is on loopback. The nodes are stand-ins, so no container runs.", flush=True)
    try:
        started = cluster.start(servers, binary, install_kueue=kueue.start if kueue else None)
        demo = Demo(servers, started.kubectl, binary)
        queueing(demo)
        images(demo, started.registry)
        cuda(demo, started.registry)
    finally:
        servers.stop_all()
    servers.remove()
    say("The cluster is gone. `make cluster-up` starts one to play with.")
    return 0


if __name__ == "__main__":
    run_script(main)
