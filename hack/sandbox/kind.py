"""A kind cluster with Kueue, the image from the Dockerfile, and a registry beside them."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import ROOT, SandboxError, cluster, control_plane, controller, registry, tools
from .kubectl import Kubectl, Object
from .processes import Servers

NAME = "tollgate-e2e"
REGISTRY = f"{NAME}-registry"
NODE_IMAGE = "kindest/node:v1.34.3"
KUEUE_VERSION = "v0.19.2"
KUEUE_RELEASES = "https://github.com/kubernetes-sigs/kueue/releases/download"
EXAMPLE_IMAGE = "registry.k8s.io/pause:3.10"


@dataclass
class Settings:
    node_image: str
    # Empty for the embedded admitter.
    kueue_manifests: str
    # Empty for the one that the manifests name.
    kueue_image: str
    image: str

    @staticmethod
    def from_environment() -> "Settings":
        version = os.environ.get("KUEUE_VERSION") or KUEUE_VERSION
        return Settings(
            os.environ.get("KIND_NODE_IMAGE") or NODE_IMAGE,
            os.environ.get("KUEUE_MANIFESTS", f"{KUEUE_RELEASES}/{version}/manifests.yaml"),
            os.environ.get("KUEUE_IMAGE", ""),
            os.environ.get("IMAGE") or "controller",
        )

    def check(self) -> None:
        """Finds what is missing before the image is built, which takes minutes."""
        if not shutil.which("docker"):
            raise SandboxError("docker is not on the PATH")
        docker("version")
        manifests = self.kueue_manifests
        if manifests and "://" not in manifests and not (ROOT / manifests).exists():
            raise SandboxError(f"KUEUE_MANIFESTS names {manifests}, which does not exist")
        if NAME in run(tools.program("kind"), "get", "clusters").split():
            raise SandboxError(
                f"a kind cluster called {NAME} exists. If no run is using it, remove it with:\n"
                f"  {tools.program('kind')} delete cluster --name {NAME}; docker rm -f {REGISTRY}"
            )


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)
    if done.returncode != 0:
        raise SandboxError(f"{' '.join(map(str, command))}: {done.stderr.strip()}")
    return done.stdout.strip()


def docker(*arguments: str | Path) -> str:
    return run("docker", *arguments)


def kind(*arguments: str | Path) -> None:
    run(tools.program("kind"), *arguments, f"--name={NAME}")


@contextlib.contextmanager
def started(servers: Servers, settings: Settings) -> Iterator[tuple[Kubectl, str]]:
    """Yields kubectl and the registry's address. The nodes' and pods' logs outlive the cluster."""
    servers.reset()
    program = tools.from_conda_forge(f"kubernetes-client={control_plane.NEWEST}") / "kubectl"
    kubectl = Kubectl(program, servers.state / "admin.kubeconfig")
    kubeconfig = f"--kubeconfig={kubectl.kubeconfig}"
    with contextlib.ExitStack() as undo:
        undo.callback(kind, "delete", "cluster", kubeconfig)
        undo.callback(save_logs, servers.state / "logs")
        print("Creating the cluster", flush=True)
        # --retain keeps the nodes of a failed start, for their logs.
        flags = "--config=hack/kind-cluster.yaml", "--retain", "--wait=5m"
        kind("create", "cluster", f"--image={settings.node_image}", kubeconfig, *flags)
        for image in (settings.image, settings.kueue_image, EXAMPLE_IMAGE):
            if image and docker("images", "--quiet", image):
                kind("load", "docker-image", image)

        address = start_registry(settings.image)
        undo.callback(docker, "rm", "--force", REGISTRY)
        os.environ["NO_PROXY"] += "," + address.split(":")[0]
        servers.wait_for("the registry", lambda: registry.answers(f"http://{address}/v2/"))

        cluster.install_nfd(kubectl)
        if settings.kueue_manifests:
            install_kueue(servers, kubectl, settings)
        install_tollgate(kubectl, settings, address)
        yield kubectl, address


def save_logs(folder: Path) -> None:
    # kind fails if it misses any one log, and that must not hide the run's own error.
    with contextlib.suppress(SandboxError):
        kind("export", "logs", folder)


def start_registry(image: str) -> str:
    """In a container on kind's network, where both the pods and this machine can reach it."""
    crane = f"--volume={tools.program('crane').resolve()}:/crane:ro"
    serve = "registry", "serve", "--address=:5000"
    flags = f"--name={REGISTRY}", "--network=kind", "--entrypoint=/crane"
    docker("run", "--detach", crane, *flags, image, *serve)
    ip = docker("inspect", "--format={{.NetworkSettings.Networks.kind.IPAddress}}", REGISTRY)
    return f"{ip}:5000"


def main_container(objects: list[Object]) -> Object:
    deployment = next(it for it in objects if it["kind"] == "Deployment")
    container: Object = deployment["spec"]["template"]["spec"]["containers"][0]
    return container


def install_kueue(servers: Servers, kubectl: Kubectl, settings: Settings) -> None:
    print("Installing Kueue", flush=True)
    objects = kubectl.render("-f", settings.kueue_manifests)
    if settings.kueue_image:
        main_container(objects).update(image=settings.kueue_image, imagePullPolicy="IfNotPresent")
    kubectl.apply(*objects)
    # Its Service can lag behind its rollout, and Tollgate's Deployment has to pass its webhook.
    probe = "create", "deployment", "probe", "--image=none", "--dry-run=server"
    kubectl("rollout", "status", "--timeout=5m", "deployment", "--namespace=kueue-system")
    servers.wait_for("Kueue's webhook", lambda: kubectl.succeeds(*probe))


def install_tollgate(kubectl: Kubectl, settings: Settings, address: str) -> None:
    print("Installing Tollgate", flush=True)
    objects = kubectl.render("-k", "config" if settings.kueue_manifests else "config/embedded")
    container = main_container(objects)
    container["image"] = settings.image
    container["args"] += controller.registry_flags(address)
    kubectl.apply(*objects)
    kubectl("rollout", "status", "--timeout=5m", "deployment", "-n", controller.NAMESPACE)
