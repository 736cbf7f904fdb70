"""The second scheduler and its extender from `make deploy`, as pods or as local processes."""

import json
import os
import subprocess
from pathlib import Path

from . import ROOT, SandboxError
from .controller import NAMESPACE, Controller, registry_flags
from .kubectl import Kubectl
from .processes import Servers, free_port

NAME = "tollgate-scheduler"
SHIPPED_ADDRESS = "127.0.0.1:8888"


def _make(target: str, kubectl: Kubectl, *variables: str) -> None:
    access = {
        "KUBECTL": str(kubectl.program),
        "KUBECONFIG": str(kubectl.kubeconfig),
        # For kubectl's cache.
        "HOME": str(kubectl.kubeconfig.parent),
    }
    command = ["make", "--silent", target, *variables]
    subprocess.run(
        command, cwd=ROOT, env=os.environ | access, stdout=subprocess.DEVNULL, check=True
    )


def deploy(kubectl: Kubectl, image: str, registry: str) -> None:
    _make("deploy", kubectl, f"IMAGE={image}")
    path = "/spec/template/spec/containers/0/args/-"
    patch = [{"op": "add", "path": path, "value": it} for it in registry_flags(registry)]
    kubectl("patch", "deployment", NAME, "-n", NAMESPACE, "--type=json", "-p", json.dumps(patch))


def start(servers: Servers, kubectl: Kubectl, binary: Path, registry: str) -> str:
    """Returns the extender's address."""
    _make("deploy", kubectl)
    deployment = kubectl.json("get", "deployment", NAME, "-n", NAMESPACE)
    # The API server has then accepted its pods, which no node here could run.
    kubectl("rollout", "status", f"deployment/{NAME}", "-n", NAMESPACE, "--timeout=90s")
    kubectl("scale", f"deployment/{NAME}", "-n", NAMESPACE, "--replicas=0")

    address = f"127.0.0.1:{free_port()}"
    extender = Controller.standing_in_for(deployment, servers, kubectl, binary, registry)
    extender.command = [it.replace(SHIPPED_ADDRESS, address) for it in extender.command]
    extender.start("extender")

    shipped = kubectl.json("get", "configmap", NAME, "-n", NAMESPACE)["data"]["scheduler.yaml"]
    connection = f"clientConnection: {{kubeconfig: {servers.state}/{NAME}.kubeconfig}}\n"
    configuration = servers.state / f"{NAME}.yaml"
    configuration.write_text(shipped.replace(SHIPPED_ADDRESS, address) + connection)
    program, *flags = deployment["spec"]["template"]["spec"]["containers"][1]["command"]
    local = f"--config={configuration}", "--secure-port=0"
    servers.start(NAME, kubectl.program.with_name(program), *flags, *local)
    servers.wait_for("its Lease", lambda: kubectl.succeeds("get", "lease", NAME, "-n", NAMESPACE))
    return address


def stop(servers: Servers, kubectl: Kubectl) -> None:
    servers.stop(NAME)
    servers.stop("extender")
    undeploy(kubectl)


def undeploy(kubectl: Kubectl) -> None:
    _make("undeploy", kubectl)
    kinds = "deployments,configmaps,leases,serviceaccounts,roles,rolebindings"
    names = kubectl("get", f"{kinds},clusterroles,clusterrolebindings", "-A", "--output=name")
    if left := [it for it in names.split() if NAME in it]:
        raise SandboxError(f"`make undeploy` left {', '.join(left)}")
