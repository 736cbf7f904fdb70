"""Kueue, Tollgate and the second scheduler as pods, installed as their manuals say."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from . import SandboxError, cluster, kind, kueue, scheduler, tools
from .controller import NAMESPACE, registry_flags
from .kubectl import Kubectl, Object
from .processes import Servers

CONFIG_FILE = "controller_manager_config.yaml"
# The entries of `integrations.frameworks` for pods, and for the kinds that Kueue handles as pods.
POD_FRAMEWORKS = re.compile(r'^ *- "?(pod|deployment|statefulset|leaderworkerset\S*?)"?$', re.M)


def main_container(objects: list[Object]) -> Object:
    deployment = next(it for it in objects if it["kind"] == "Deployment")
    container: Object = deployment["spec"]["template"]["spec"]["containers"][0]
    return container


def kueue_settings(objects: list[Object]) -> Object:
    return next(it for it in objects if it["metadata"]["name"] == "kueue-manager-config")


def tune(objects: list[Object]) -> bool:
    """Adds the tests' `resources` to Kueue's settings, unless it is too old or has its own."""
    data = kueue_settings(objects)["data"]
    text = data[CONFIG_FILE]
    if "config.kueue.x-k8s.io/v1beta2" not in text or re.search("^resources:", text, re.MULTILINE):
        return False
    data[CONFIG_FILE] += f"\nresources: {json.dumps(kueue.RESOURCES)}\n"
    return True


@dataclass
class Installer:
    servers: Servers
    kubectl: Kubectl
    settings: kind.Settings
    registry: str

    def install_kueue(self) -> bool:
        """Says whether it has the settings that tests/e2e/tuned_kueue.rs needs."""
        print("Installing Kueue", flush=True)
        objects = self.kubectl.render("-f", self.settings.kueue_manifests)
        if image := self.settings.kueue_image:
            main_container(objects).update(image=image, imagePullPolicy="IfNotPresent")
        if is_tuned := tune(objects):
            self.kubectl("apply", "-f", cluster.HERE / "stand_in_autoscaler.yaml")
        self.kubectl.apply(*objects)
        self.await_kueue()
        return is_tuned

    def turn_pod_integration_off(self) -> None:
        print("Turning Kueue's pod integration off", flush=True)
        listed = self.kubectl.json("get", "configmaps", "-n", kueue.NAMESPACE)
        settings = kueue_settings(listed["items"])
        settings["data"][CONFIG_FILE] = POD_FRAMEWORKS.sub("", settings["data"][CONFIG_FILE])
        self.kubectl("replace", "-f", "-", stdin=json.dumps(settings))
        self.kubectl("delete", "pods", "--all", "-n", kueue.NAMESPACE)
        self.await_kueue()

    def await_kueue(self) -> None:
        self.await_rollouts(kueue.NAMESPACE)
        # Its Service can lag behind its rollout, and Tollgate's Deployment has to pass its webhook.
        probe = "create", "deployment", "probe", "--image=none", "--dry-run=server"
        self.servers.wait_for("Kueue's webhook", lambda: self.kubectl.succeeds(*probe))

    def install(self) -> None:
        """By kustomize, with the second scheduler."""
        print("Installing Tollgate", flush=True)
        folder = "config" if self.settings.kueue_manifests else "config/embedded"
        objects = self.kubectl.render("-k", folder)
        container = main_container(objects)
        container["image"] = self.settings.image
        container["args"] += registry_flags(self.registry)
        self.kubectl.apply(*objects)
        scheduler.deploy(self.kubectl, self.settings.image, self.registry)
        self.await_rollouts(NAMESPACE)

    def stop(self) -> None:
        """Leaves the Deployment with no pods, for the tests that start Tollgate themselves."""
        self.save_logs("kustomize")
        scheduler.undeploy(self.kubectl)
        self.kubectl("scale", "deployment/tollgate", "-n", NAMESPACE, "--replicas=0")
        self.await_none("pods")

    def remove(self) -> None:
        """Leaves the namespace, and the embedded admitter's CRDs."""
        objects = [it for it in self.kubectl.render("-k", "config") if it["kind"] != "Namespace"]
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("delete", "-f", "-", stdin=listed)

    @contextlib.contextmanager
    def chart(self) -> Iterator[None]:
        """By Helm, with the second scheduler."""
        print("Installing the chart", flush=True)
        second: Object = {"enabled": True}
        if repository := os.environ.get("SCHEDULER_REPOSITORY"):
            second["repository"] = repository
        values = {
            "image": self.settings.image,
            "admitter": "kueue" if self.settings.kueue_manifests else "embedded",
            "extraArgs": registry_flags(self.registry),
            "scheduler": second,
        }
        file = self.servers.state / "values.json"
        file.write_text(json.dumps(values))
        helm = tools.program("helm"), f"--kubeconfig={self.kubectl.kubeconfig}", "-n", NAMESPACE
        flags = f"--values={file}", "--take-ownership"
        kind.run(*helm, "install", "tollgate", "charts/tollgate", *flags)
        self.await_rollouts(NAMESPACE)
        yield
        self.save_logs("chart")
        kind.run(*helm, "uninstall", "tollgate")
        self.await_none("deployments,pods")

    def await_none(self, kinds: str) -> None:
        listing = "get", kinds, "-n", NAMESPACE, "--output=name"
        self.servers.wait_for(f"the {kinds} to go", lambda: not self.kubectl(*listing), interval=1)

    def await_rollouts(self, namespace: str) -> None:
        self.kubectl("rollout", "status", "--timeout=5m", "deployment", "-n", namespace)

    def save_logs(self, name: str) -> None:
        """Of Tollgate's pods, which are gone by the time that the nodes' logs are saved."""
        pods = "--selector=app.kubernetes.io/name", "-n", NAMESPACE
        # A container that has not started has no log, and that is no reason to end the run.
        with contextlib.suppress(SandboxError):
            logs = self.kubectl("logs", *pods, "--all-containers", "--prefix", "--tail=-1")
            (self.servers.state / f"{name}.log").write_text(logs)
