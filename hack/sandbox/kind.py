"""A kind cluster that has the images under test, an audit log, and a registry beside it."""

import contextlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import ROOT, SandboxError, cluster, control_plane, private_registry, registry, tools
from .kubectl import Kubectl, Object
from .processes import Servers

NAME = os.environ.get("KIND_CLUSTER_NAME") or "tollgate-e2e"
REGISTRY = f"{NAME}-registry"
PRIVATE_REGISTRY = f"{NAME}-private-registry"
# What kind calls the workers of hack/kind-cluster.yaml, by their names in stand_in_nodes.yaml.
WORKERS = {"controllers": f"{NAME}-worker", "spot": f"{NAME}-worker2", "regular": f"{NAME}-worker3"}
NODE_IMAGE = "kindest/node:v1.34.3"
KUEUE_VERSION = "v0.19.2"
KUEUE_RELEASES = "https://github.com/kubernetes-sigs/kueue/releases/download"
EARLIER_RELEASE = "1bcbb7c"
EXAMPLE_IMAGE = "registry.k8s.io/pause:3.10"
EXAMPLE_REGISTRY = "registry.example.com"
AUDIT_LOG = Path("audit", control_plane.AUDIT_LOG)


@dataclass
class Settings:
    node_image: str
    # Empty for the embedded admitter.
    kueue_manifests: str
    # Empty for the one that the manifests name.
    kueue_image: str
    image: str
    # The release to upgrade from. Empty until it is built from git.
    earlier_image: str

    @staticmethod
    def from_environment() -> "Settings":
        version = os.environ.get("KUEUE_VERSION") or KUEUE_VERSION
        return Settings(
            os.environ.get("KIND_NODE_IMAGE") or NODE_IMAGE,
            os.environ.get("KUEUE_MANIFESTS", f"{KUEUE_RELEASES}/{version}/manifests.yaml"),
            os.environ.get("KUEUE_IMAGE", ""),
            os.environ.get("IMAGE") or "controller",
            os.environ.get("EARLIER_IMAGE", ""),
        )

    def check(self) -> None:
        """Finds what is missing before the images are built, which takes minutes."""
        if not shutil.which("docker"):
            raise SandboxError("docker is not on the PATH")
        docker("version")
        for program in ("crane", "helm", "nginx", "openssl", "oras"):
            tools.program(program)
        kubectl_program()
        manifests = self.kueue_manifests
        if manifests and "://" not in manifests and not (ROOT / manifests).exists():
            raise SandboxError(f"KUEUE_MANIFESTS names {manifests}, which does not exist")
        if not self.earlier_image:
            try:
                run("git", "cat-file", "commit", EARLIER_RELEASE)
            except (SandboxError, FileNotFoundError) as error:
                raise SandboxError(
                    f"git cannot find {EARLIER_RELEASE}. Fetch the history, or set EARLIER_IMAGE."
                ) from error
        if NAME in run(tools.program("kind"), "get", "clusters").split():
            raise SandboxError(
                f"a kind cluster called {NAME} exists. If no run is using it, remove it with:\n"
                f"  {tools.program('kind')} delete cluster --name {NAME}\n"
                f"  docker rm -f {PRIVATE_REGISTRY} {REGISTRY}"
            )

    def build_images(self) -> None:
        subprocess.run(["make", "image", f"IMAGE={self.image}"], cwd=ROOT, check=True)
        if self.earlier_image:
            return
        self.earlier_image = f"tollgate:{EARLIER_RELEASE}"
        if not docker("images", "--quiet", self.earlier_image):
            source = subprocess.check_output(["git", "archive", EARLIER_RELEASE], cwd=ROOT)
            bases = "--build-arg=BUILDER_IMAGE", "--build-arg=BASE_IMAGE"
            build = ["docker", "build", *bases, f"--tag={self.earlier_image}", "-"]
            subprocess.run(build, input=source, check=True)


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)
    if done.returncode != 0:
        raise SandboxError(f"{' '.join(map(str, command))}: {done.stderr.strip()}")
    return done.stdout.strip()


def docker(*arguments: str | Path) -> str:
    return run("docker", *arguments)


def kind(*arguments: str | Path) -> None:
    run(tools.program("kind"), *arguments, f"--name={NAME}")


def kubectl_program() -> Path:
    return tools.from_conda_forge(f"kubernetes-client={control_plane.NEWEST}") / "kubectl"


@contextlib.contextmanager
def started(servers: Servers, settings: Settings) -> Iterator[tuple[Kubectl, str]]:
    """Yields kubectl and the registry's address. The nodes' and pods' logs outlive the cluster."""
    servers.reset()
    kubectl = Kubectl(kubectl_program(), servers.state / "admin.kubeconfig")
    kubectl.kubeconfig.touch(mode=0o600)
    kubeconfig = f"--kubeconfig={kubectl.kubeconfig}"
    with contextlib.ExitStack() as undo:
        undo.callback(kind, "delete", "cluster", kubeconfig)
        undo.callback(save_logs, servers.state / "logs")
        print("Creating the cluster", flush=True)
        # --retain keeps the nodes of a failed start, for their logs.
        flags = f"--config={write_config(servers.state, kubectl)}", "--retain", "--wait=5m"
        kind("create", "cluster", f"--image={settings.node_image}", kubeconfig, *flags)
        keep_daemons_off_stand_ins(kubectl)
        load([settings.image, settings.earlier_image, settings.kueue_image], "controllers")
        load([EXAMPLE_IMAGE], "spot", "regular")

        address = start_registry(settings.image)
        undo.callback(docker, "rm", "--force", REGISTRY)
        os.environ["NO_PROXY"] += "," + address.split(":")[0]
        servers.wait_for("the registry", lambda: registry.answers(f"http://{address}/v2/"))
        pull_from(servers.state / "hosts", address)

        cluster.install_nfd(kubectl)
        publish_example_features(kubectl)
        yield kubectl, address


def write_config(state: Path, kubectl: Kubectl) -> Path:
    """hack/kind-cluster.yaml, with what only the tests need."""
    audit, hosts = state / AUDIT_LOG.parent, state / "hosts"
    audit.mkdir()
    hosts.mkdir()
    (audit / "policy.json").write_text(json.dumps(control_plane.AUDIT_POLICY))
    # The API server would create it for root alone to read.
    (state / AUDIT_LOG).touch()

    read = "patch", "--local", "--filename=hack/kind-cluster.yaml", "--type=merge", "--patch={}"
    config = kubectl.json(*read)
    first, *workers = config["nodes"]
    first["kubeadmConfigPatches"] = [json.dumps(control_plane_settings())]
    first["extraMounts"] = [{"hostPath": str(audit), "containerPath": "/audit"}]
    for worker in workers:
        mount = {"hostPath": str(hosts), "containerPath": "/etc/containerd/certs.d"}
        worker["extraMounts"] = [mount | {"readOnly": True}]
    path = state / "kind.json"
    path.write_text(json.dumps(config))
    return path


def control_plane_settings() -> Object:
    gates = control_plane.feature_gates(control_plane.NEWEST)
    api = {
        "audit-policy-file": "/audit/policy.json",
        "audit-log-path": f"/{AUDIT_LOG}",
        "feature-gates": ",".join(f"{gate}=true" for gate in gates),
        "runtime-config": "admissionregistration.k8s.io/v1beta1=true",
    }
    # On a busy machine a leader can miss a renewal, and would then exit.
    alone = {"leader-elect": "false"}
    controllers = {
        # The tests' stand-in nodes send no heartbeats, and would be tainted as unreachable.
        "node-monitor-grace-period": "2h",
        "node-startup-grace-period": "2h",
        "kube-api-qps": "200",
        "kube-api-burst": "400",
    }
    return {
        "kind": "ClusterConfiguration",
        "etcd": {"local": {"extraArgs": {"unsafe-no-fsync": "true"}}},
        "apiServer": {
            "extraArgs": api,
            "extraVolumes": [{"name": "audit", "hostPath": "/audit", "mountPath": "/audit"}],
        },
        "controllerManager": {"extraArgs": alone | controllers},
        "scheduler": {"extraArgs": alone},
    }


def keep_daemons_off_stand_ins(kubectl: Kubectl) -> None:
    """The network plugin's pods would take room that the tests count on."""
    terms = [{"matchExpressions": [{"key": "lab", "operator": "DoesNotExist"}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    spec = {
        "template": {"spec": {"affinity": {"nodeAffinity": required}}},
        # The pods that run already need no restart.
        "updateStrategy": {"type": "OnDelete", "rollingUpdate": None},
    }
    for name in kubectl("get", "daemonsets", "-n", "kube-system", "--output=name").split():
        kubectl("patch", name, "-n", "kube-system", f"--patch={json.dumps({'spec': spec})}")


def load(images: list[str], *workers: str) -> None:
    """The nodes pull those that Docker lacks."""
    if present := [it for it in images if it and docker("images", "--quiet", it)]:
        nodes = ",".join(WORKERS[it] for it in workers)
        kind("load", "docker-image", *present, f"--nodes={nodes}")


def save_logs(folder: Path) -> None:
    # kind fails if it misses any one log, and that must not hide the run's own error.
    with contextlib.suppress(SandboxError):
        kind("export", "logs", folder)


def start_registry(image: str) -> str:
    """In a container on kind's network, where the nodes, pods and this machine can reach it."""
    crane = f"--volume={tools.program('crane').resolve()}:/crane:ro"
    serve = "registry", "serve", "--address=:5000"
    flags = f"--name={REGISTRY}", "--network=kind", "--entrypoint=/crane"
    docker("run", "--detach", crane, *flags, image, *serve)
    ip = docker("inspect", "--format={{.NetworkSettings.Networks.kind.IPAddress}}", REGISTRY)
    return f"{ip}:5000"


@contextlib.contextmanager
def private_fronts(servers: Servers, image: str, address: str) -> Iterator[dict[str, str]]:
    """TLS and authentication for the registry, in its container's network, so pods reach them."""
    folder, prefix = servers.state / "nginx", private_registry.prefix()
    (nginx, *arguments), variables = private_registry.prepare(folder, address, [5001, 5002])
    mounts = f"--volume={prefix}:{prefix}:ro", f"--volume={folder}:{folder}"
    flags = f"--name={PRIVATE_REGISTRY}", f"--network=container:{REGISTRY}", f"--entrypoint={nginx}"
    docker("run", "--detach", f"--user={os.geteuid()}", *mounts, *flags, image, *arguments)
    try:
        servers.wait_for("nginx", (folder / "nginx.id").exists)
        yield variables
    finally:
        docker("rm", "--force", PRIVATE_REGISTRY)


def pull_from(hosts: Path, address: str) -> None:
    """Has containerd use plain HTTP, and ask no other host for the examples' made-up image."""
    for name in (address, EXAMPLE_REGISTRY):
        (hosts / name).mkdir()
        url = json.dumps(f"http://{address}")
        (hosts / name / "hosts.toml").write_text(f"server = {url}\n[host.{url}]\n")


def publish_example_features(kubectl: Kubectl) -> None:
    objects = kubectl.render("-f", cluster.HERE / "stand_in_nodes.yaml")
    features = [it for it in objects if it["kind"] == "NodeFeature"]
    for metadata in (it["metadata"] for it in features):
        metadata["labels"]["nfd.node.kubernetes.io/node-name"] = WORKERS[metadata["name"]]
    kubectl.apply(*features)
