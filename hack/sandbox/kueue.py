"""Runs a given Kueue binary beside the control plane, with its CRDs and webhooks."""

import base64
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import SandboxError, certificates
from .kubectl import Kubectl, Object
from .processes import Servers, free_port

PROBE = {"kind": "ResourceFlavor", "metadata": {"name": "probe"}}
NAMESPACE = "kueue-system"
# That server would listen on every interface.
FEATURE_GATES = {"VisibilityOnDemand": False}

# For tests/e2e/tuned_kueue.rs.
RESOURCES = {
    "transformations": [
        {"input": "example.com/slice", "strategy": "Replace", "outputs": {"example.com/credits": 1}}
    ],
    "deviceClassMappings": [
        {"name": "example.com/device", "deviceClassNames": ["device.example.com"]}
    ],
}


@dataclass
class Kueue:
    binary: Path
    source: Path
    pod_integration: bool
    # Whether it gets as many workers, and logs as much, as when installed from a release.
    shipped_pace: bool = False

    @staticmethod
    def from_environment() -> "Kueue | None":
        binary, source = os.environ.get("KUEUE_BINARY"), os.environ.get("KUEUE_SOURCE")
        if not binary and not source:
            return None
        if not binary or not Path(binary).is_file():
            raise SandboxError("KUEUE_BINARY must name Kueue's manager binary")
        if not source or not Path(source, "config/components").is_dir():
            raise SandboxError(
                "KUEUE_SOURCE must name a Kueue source folder of the binary's version"
            )
        integration = os.environ.get("KUEUE_POD_INTEGRATION", "off")
        if integration not in ("on", "off"):
            raise SandboxError("KUEUE_POD_INTEGRATION must be on or off")
        return Kueue(Path(binary).resolve(), Path(source).resolve(), integration == "on")

    def __str__(self) -> str:
        return f"{self.binary.name} (pod integration {'on' if self.pod_integration else 'off'})"

    def _shipped_config(self) -> str:
        folder = self.source / "config/components/manager"
        return (folder / "controller_manager_config.yaml").read_text()

    def api_version(self) -> str:
        return str(re.findall(r"config\.kueue\.x-k8s\.io/(\w+)", self._shipped_config())[0])

    def shipped_workers(self) -> Object:
        """The setting that gives each controller as many workers as a release does."""
        workers = re.findall(r"^    ([A-Z][\w.-]*): (\d+)$", self._shipped_config(), re.MULTILINE)
        return {"controller": {"groupKindConcurrency": {it: int(n) for it, n in workers}}}

    def has_test_settings(self) -> bool:
        """Whether it runs with RESOURCES and the stand-in autoscaler's CRD."""
        return not self.shipped_pace and self.api_version() == "v1beta2"

    def _has_gates_in_config(self) -> bool:
        """Early versions take feature gates only as a flag."""
        types = self.source / "apis/config" / self.api_version() / "configuration_types.go"
        return 'json:"featureGates' in types.read_text()

    def start(self, servers: Servers, kubectl: Kubectl, settings: Object | None = None) -> None:
        """`settings` are top-level ones, which take the place of the sandbox's own."""
        etc, port = servers.state / "etc", free_port()
        certs = etc / "kueue/metrics/certs"
        authority = base64.b64encode(certificates.self_signed(certs).read_bytes()).decode()
        components = self.source / "config/components"
        for part in ("crd", "webhook"):
            objects = [
                it for it in kubectl.render("-k", components / part) if it["kind"] != "Service"
            ]
            _point_at(objects, port, authority)
            kubectl.apply(*objects)
            kubectl.wait_for_crds()

        version = self.api_version()
        pods = ["pod", "deployment", "statefulset"] if self.pod_integration else []
        config: Object = {
            "apiVersion": f"config.kueue.x-k8s.io/{version}",
            "kind": "Configuration",
            "health": {"healthProbeBindAddress": f"127.0.0.1:{free_port()}"},
            "metrics": {"bindAddress": "0"},
            "webhook": {"host": "127.0.0.1", "port": port, "certDir": str(certs)},
            "internalCertManagement": {"enable": False},
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"qps": 300, "burst": 500},
            "integrations": {"frameworks": ["batch/job", *pods]},
        }
        if self.shipped_pace:
            config |= self.shipped_workers()
        if self.has_test_settings():
            config["resources"] = RESOURCES
            kubectl("apply", "-f", Path(__file__).with_name("stand_in_autoscaler.yaml"))
            kubectl.wait_for_crds()
        (servers.state / "kueue-base.json").write_text(json.dumps(config))
        self._configure(servers, kubectl, settings or {})
        # Recent versions insist on certificates under /etc, so Kueue gets an /etc of its own.
        servers.start(
            "kueue",
            *("unshare", "--map-root-user", "--mount"),
            *("sh", "-c", 'mount --bind "$0" /etc && exec "$@"', etc),
            self.binary,
            f"--config={servers.state}/kueue.json",
            f"--kubeconfig={servers.state}/kueue.kubeconfig",
            *([] if self._has_gates_in_config() else ["--feature-gates=VisibilityOnDemand=false"]),
            *(["--zap-log-level=2"] if self.shipped_pace else []),
        )
        self.wait_until_ready(servers, kubectl)

    def restart_with(self, servers: Servers, kubectl: Kubectl, settings: Object) -> None:
        """It reads its settings only at a start. Those given earlier are dropped."""
        self._configure(servers, kubectl, settings)
        servers.restart("kueue")
        self.wait_until_ready(servers, kubectl)

    def _configure(self, servers: Servers, kubectl: Kubectl, settings: Object) -> None:
        """Writes the file that Kueue reads, and the ConfigMap that a release mounts it from."""
        config = json.loads((servers.state / "kueue-base.json").read_text()) | settings
        if self._has_gates_in_config():
            config["featureGates"] = config.get("featureGates", {}) | FEATURE_GATES
        text = json.dumps(config, indent=2)
        (servers.state / "kueue.json").write_text(text)
        kubectl.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
            {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": "kueue-manager-config", "namespace": NAMESPACE},
                "data": {"controller_manager_config.yaml": text},
            },
        )

    def wait_until_ready(self, servers: Servers, kubectl: Kubectl) -> None:
        probe, version = servers.state / "probe.json", self.api_version()
        probe.write_text(json.dumps({"apiVersion": f"kueue.x-k8s.io/{version}", **PROBE}))
        servers.wait_for(
            "Kueue's webhook", lambda: kubectl.succeeds("create", "--dry-run=server", "-f", probe)
        )


def exempt_our_pods(kubectl: Kubectl) -> None:
    """Keeps them out of Kueue's pod webhooks, as docs/install.md advises."""
    not_ours = {"matchExpressions": [{"key": "tollgate.dev/queue", "operator": "DoesNotExist"}]}
    for kind, name in (("mutating", "mpod.kb.io"), ("validating", "vpod.kb.io")):
        patch = json.dumps({"webhooks": [{"name": name, "objectSelector": not_ours}]})
        target = f"{kind}webhookconfiguration/{kind}-webhook-configuration"
        kubectl("patch", target, "--patch", patch)


def _point_at(node: Any, port: int, authority: str) -> None:
    """Replaces every webhook's Service with the loopback address."""
    if isinstance(node, dict) and "service" in node.get("clientConfig", {}):
        path = node["clientConfig"]["service"]["path"]
        node["clientConfig"] = {"url": f"https://127.0.0.1:{port}{path}", "caBundle": authority}
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            _point_at(child, port, authority)
