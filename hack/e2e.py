#!/usr/bin/env python3
"""Runs the end-to-end suite in tests/e2e. See docs/development.md for the ways to run it."""

import argparse
import json
import os
import re
import signal
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from sandbox import (
    CACHE,
    ROOT,
    SandboxError,
    cluster,
    control_plane,
    controller,
    private_registry,
    registry,
    scheduler,
    tools,
)
from sandbox.controller import Controller
from sandbox.kubectl import Kubectl
from sandbox.kueue import Kueue
from sandbox.processes import Servers, run_script

# These start and stop Tollgate themselves, so they run one by one after the others.
ALONE = "process::"
# These share a flavor, and their pods could land on any other test's untainted node.
FIRST = "examples::"
CONFORMANCE = "conformance::"
# This leaves no Tollgate for any other test.
UNINSTALL = "uninstall::"


@dataclass
class Suite:
    executable: Path
    only: str
    report: list[str] = field(default_factory=list)
    failed: bool = False
    ran: int = 0

    def names(self) -> list[str]:
        listed = subprocess.run(
            [self.executable, "--list", self.only], check=True, capture_output=True, text=True
        )
        return re.findall(r"^(\S+): test$", listed.stdout, re.MULTILINE)

    def run(
        self, names: list[str], kubectl: Kubectl, environment: dict[str, str], threads: int
    ) -> bool:
        if not names:
            return True
        self.ran += len(names)
        access = {"KUBECONFIG": str(kubectl.kubeconfig), "E2E_KUBECTL": str(kubectl.program)}
        command: list[str | Path] = [
            self.executable,
            f"--test-threads={threads}",
            "--exact",
            *names,
        ]
        return (
            subprocess.run(
                command, env=os.environ | access | environment, cwd=ROOT, check=False
            ).returncode
            == 0
        )

    def record(self, title: str, count: int, passed: bool, logs: Path) -> None:
        self.report.append(
            f"{title}: "
            + (f"all {count} run passed" if passed else f"FAILED; the logs are in {logs}")
        )
        self.failed |= not passed

    def run_on(
        self,
        title: str,
        servers: Servers,
        kubectl: Kubectl,
        local: Controller | None,
        environment: dict[str, str],
        examples: bool,
    ) -> None:
        print(f"\n=== {title}", flush=True)
        names = [it for it in self.names() if not it.startswith((CONFORMANCE, UNINSTALL))]
        skipped = []
        for group, why in unmet_needs(kubectl, environment, examples).items():
            if members := [it for it in names if it.startswith(group)]:
                skipped.append(f"    skipped {group} ({len(members)}): {why}")
                names = [it for it in names if it not in members]

        passed = self.run([it for it in names if it.startswith(FIRST)], kubectl, environment, 1)
        together = [it for it in names if not it.startswith((FIRST, ALONE))]
        passed &= self.run(together, kubectl, environment, 6)
        if local:
            servers.check()
            servers.stop("tollgate", signal.SIGTERM)
            passed &= self.run(
                [it for it in names if it.startswith(ALONE)], kubectl, environment, 1
            )
        if "E2E_AUDIT_LOG" in environment:
            passed &= was_never_forbidden(Path(environment["E2E_AUDIT_LOG"]))
        self.record(title, len(names), passed, servers.state)
        self.report += skipped


def unmet_needs(kubectl: Kubectl, environment: dict[str, str], examples: bool) -> dict[str, str]:
    """The groups of tests that this cluster cannot run, and why."""
    minor = int(kubectl.json("version")["serverVersion"]["minor"].rstrip("+"))
    crd = kubectl.json("get", "crd", "workloads.kueue.x-k8s.io")
    embedded = "tollgate.dev/embedded" in crd["metadata"].get("labels", {})
    recent = any(it["name"] == "v1beta2" for it in crd["spec"]["versions"])
    probe = (
        "run",
        "probe",
        "-n",
        "default",
        "--image=none",
        "--labels=kueue.x-k8s.io/queue-name=probe",
        "--dry-run=server",
    )
    claims_pods = "kueue.x-k8s.io/managed" in kubectl.json(*probe)["metadata"]["labels"]
    has_nfd = kubectl.succeeds(
        "get", "namespace/node-feature-discovery", "crd/nodefeatures.nfd.k8s-sigs.io"
    )
    is_local = "E2E_AUDIT_LOG" in environment
    needs = [
        (ALONE, "E2E_CONTROLLER" in environment, "needs Tollgate as a local process"),
        ("images::", "E2E_REGISTRY" in environment, "needs a registry that Tollgate can reach"),
        ("images::specs::", has_nfd, "needs NFD's CRD and namespace"),
        ("process::registries::", has_nfd, "needs NFD's CRD and namespace"),
        (
            "process::nfd::",
            "E2E_AUDIT_LOG" in environment,
            "removes NFD's CRD: local clusters only",
        ),
        ("examples::image_", "E2E_AUDIT_LOG" in environment, "needs the local cluster's features"),
        ("writes::", "E2E_AUDIT_LOG" in environment, "needs the API server's audit log"),
        ("examples::", examples, "needs the nodes of hack/kind-cluster.yaml (--examples)"),
        ("awkward::since_1_29::", minor >= 29, "needs Kubernetes 1.29"),
        ("awkward::since_1_34::", minor >= 34 and recent, "needs Kubernetes 1.34 and v1beta2"),
        ("resubmit::since_1_26::", minor >= 26, "needs Kubernetes 1.26"),
        ("images::since_1_34::", minor >= 34 and is_local, "needs a feature gate of 1.34"),
        ("tuned_kueue::", minor >= 34 and recent and not embedded, "needs Kueue 0.19"),
        ("tuned_kueue::", is_local, "needs Kueue's settings: local clusters only"),
        ("resubmit::since_1_31::", minor >= 31, "needs Kubernetes 1.31"),
        ("changes::since_1_33::", minor >= 33, "needs Kubernetes 1.33"),
        ("process::settings::since_1_33::", minor >= 33, "needs Kubernetes 1.33"),
        ("placement::since_1_27::", minor >= 27, "needs Kubernetes 1.27"),
        ("scheduler::", "E2E_EXTENDER" in environment, "starts a scheduler: local clusters only"),
        ("process::extender::", has_nfd, "needs NFD's CRD and namespace"),
        ("gates::", minor >= 27, "needs Kubernetes 1.27"),
        ("gates::", has_nfd and "E2E_REGISTRY" in environment, "needs NFD's CRD and a registry"),
        ("bind::", has_nfd and "E2E_CONTROLLER" in environment, "needs NFD and a local build"),
        ("bind::since_1_27::", minor >= 27, "needs Kubernetes 1.27"),
        ("explain::", has_nfd and "E2E_CONTROLLER" in environment, "needs NFD and a local build"),
        ("explain::since_1_27::", minor >= 27, "needs Kubernetes 1.27"),
        ("explain::kueue::", not embedded, "needs real Kueue"),
        ("explain::kueue::pod_integration::", claims_pods, "needs Kueue's pod integration on"),
        ("status::", "E2E_CONTROLLER" in environment, "needs a local build"),
        ("process::snapshot::", "E2E_AUDIT_LOG" in environment, "local clusters only"),
        ("process::doctor::", "E2E_AUDIT_LOG" in environment, "local clusters only"),
        ("process::doctor::since_1_30::", minor >= 30, "needs Kubernetes 1.30"),
        ("process::doctor::embedded::", embedded, "needs the embedded admitter"),
        ("process::doctor::unclaimed::", minor >= 27, "needs Kubernetes 1.27"),
        ("process::doctor::unclaimed::", not claims_pods, "needs Kueue's pod integration off"),
        ("process::doctor::pod_integration::", claims_pods, "needs Kueue's pod integration on"),
        ("process::feature_groups::", "E2E_AUDIT_LOG" in environment, "local clusters only"),
        ("groups::images::", "E2E_REGISTRY" in environment, "needs a registry"),
        ("kueue::gates::", minor >= 27, "needs Kubernetes 1.27"),
        ("topology::", minor >= 27 and recent and not embedded, "needs Kueue 0.15"),
        ("topology::", "E2E_REGISTRY" in environment, "needs a registry that Tollgate can reach"),
        ("process::gate_policy::", minor >= 34, "needs Kubernetes 1.34"),
        ("process::gate_policy::", "E2E_AUDIT_LOG" in environment, "local clusters only"),
        ("process::policy::", minor >= 30, "needs Kubernetes 1.30"),
        ("process::policy::", "E2E_AUDIT_LOG" in environment, "refuses pods: local clusters only"),
        ("process::policy::kueue::", not embedded, "needs real Kueue"),
        ("changes::embedded::", embedded, "needs the embedded admitter"),
        ("embedded::", embedded, "needs the embedded admitter"),
        ("process::embedded::", embedded, "needs the embedded admitter"),
        ("kueue::", not embedded, "needs real Kueue"),
        ("process::beside_kueue::", not embedded, "needs real Kueue"),
        ("examples::image_", recent, "is written for v1beta2"),
        ("kueue::since_v1beta2::", recent, "needs Kueue 0.15"),
        ("kueue::pod_integration::", claims_pods, "needs Kueue's pod integration on"),
        ("groups::a_member_that_sheds", not claims_pods, "Kueue's pod webhook forbids that"),
        ("lifecycle::unclaimed::", not claims_pods, "needs Kueue's pod integration off"),
    ]
    return {group: why for group, met, why in needs if not met}


def was_never_forbidden(audit_log: Path) -> bool:
    """Tollgate retries and carries on, so a missing RBAC rule could otherwise go unseen."""
    entries = map(json.loads, audit_log.read_text().splitlines())
    forbidden = {
        f"{it['verb']} {it['requestURI']}"
        for it in entries
        if it.get("annotations", {}).get("authorization.k8s.io/decision") == "forbid"
        # Reading these is opt-in, and is tested both ways.
        and it.get("objectRef", {}).get("resource") != "secrets"
    }
    for request in sorted(forbidden)[:5]:
        print(f"RBAC forbade Tollgate to {request}")
    return not forbidden


def local_parts(local: Controller, address: str) -> dict[str, str]:
    return private_registry.start(local.servers, address) | {
        "E2E_CONTROLLER": json.dumps(local.command),
        "E2E_REGISTRY": address,
        "E2E_ORAS": str(tools.program("oras")),
    }


def on_sandbox(suite: Suite, binary: Path, version: str, kueue: Kueue | None) -> None:
    servers = Servers(CACHE / f"e2e-{version}")
    try:
        started = cluster.start(servers, binary, version, kueue.start if kueue else None)
        environment = local_parts(started.controller, started.registry)
        environment["E2E_AUDIT_LOG"] = str(servers.state / control_plane.AUDIT_LOG)
        environment["E2E_EXTENDER"] = scheduler.start(
            servers, started.kubectl, binary, started.registry
        )
        title = f"Kubernetes {version}, {kueue or 'embedded admitter'}"
        suite.run_on(
            title, servers, started.kubectl, started.controller, environment, examples=True
        )
        scheduler.stop(servers, started.kubectl)
        last = [it for it in suite.names() if it.startswith(UNINSTALL)]
        if last and kueue:
            environment["E2E_HELM"] = str(tools.program("helm"))
            passed = suite.run(last, started.kubectl, environment, 1)
            suite.record(f"{title}, uninstalling", len(last), passed, servers.state)
        elif last:
            suite.report.append(f"    skipped {UNINSTALL} ({len(last)}): needs real Kueue")
    finally:
        servers.stop_all()


def on_existing(suite: Suite, binary: Path, examples: bool) -> None:
    if not os.environ.get("KUBECONFIG"):
        raise SandboxError("set KUBECONFIG to a cluster that can be thrown away")
    servers = Servers(CACHE / "e2e-existing")
    servers.reset()
    program = tools.from_conda_forge(f"kubernetes-client={control_plane.NEWEST}") / "kubectl"
    kubectl = Kubectl(program, servers.state / "admin.kubeconfig")
    kubectl.kubeconfig.write_bytes(
        subprocess.check_output([program, "config", "view", "--minify", "--flatten"])
    )
    title = f"Context {kubectl('config', 'current-context').strip()}"
    if kubectl("get", "deployment/tollgate", "-n", controller.NAMESPACE, "--ignore-not-found"):
        suite.run_on(f"{title}, its own Tollgate", servers, kubectl, None, {}, examples)
        return
    labels = kubectl("get", "crd/workloads.kueue.x-k8s.io", "--ignore-not-found", "--show-labels")
    kustomization = (
        "config" if labels and "tollgate.dev/embedded" not in labels else "config/embedded"
    )
    try:
        address = registry.start(servers)
        local = Controller.install(servers, kubectl, binary, kustomization, address)
        local.start()
        suite.run_on(
            f"{title}, a local Tollgate",
            servers,
            kubectl,
            local,
            local_parts(local, address),
            examples,
        )
        suite.report.append(f"    left installed: {kustomization}, except its Deployment")
    finally:
        servers.stop_all()


def against_crds(suite: Suite, binary: Path, crds: Path) -> None:
    """Kueue's own schemas judge our writes, and the tests play the admitter."""

    def install(_: Servers, kubectl: Kubectl) -> None:
        kubectl("apply", "--server-side", "-f", crds.resolve())

    print(f"\n=== {crds.name}", flush=True)
    servers = Servers(CACHE / f"e2e-{crds.stem}")
    names = [it for it in suite.names() if it.startswith(CONFORMANCE)]
    try:
        started = cluster.start(servers, binary, install_kueue=install)
        passed = suite.run(names, started.kubectl, {"E2E_REGISTRY": started.registry}, 6)
        suite.record(f"CRDs of {crds.name}", len(names), passed, servers.state)
    finally:
        servers.stop_all()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="run the tests whose names hold this"
    )
    parser.add_argument(
        "--examples", action="store_true", help="with --existing: apply examples/ too"
    )
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--existing", action="store_true", help="use the cluster in $KUBECONFIG")
    target.add_argument(
        "--crds",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="check our Workloads against these CRDs",
    )
    options = parser.parse_args()

    kueue = Kueue.from_environment()
    suite = Suite(controller.build("test", "--test=e2e", "--no-run", target="e2e"), options.only)
    binary = controller.build("test", "--test=e2e", "--no-run")
    if options.existing:
        on_existing(suite, binary, options.examples)
    elif options.crds:
        for crds in options.crds:
            against_crds(suite, binary, crds)
    else:
        default = control_plane.NEWEST if kueue else f"1.24 {control_plane.NEWEST}"
        for version in os.environ.get("KUBERNETES_VERSION", default).split():
            on_sandbox(suite, binary, version, kueue)
        if not kueue:
            suite.report.append("Not run against real Kueue: set KUEUE_BINARY and KUEUE_SOURCE.")
    if not options.crds:
        suite.report.append(f"Not run: {CONFORMANCE}, which needs files of Kueue's CRDs (--crds).")
    print("\n=== End-to-end summary", *suite.report, sep="\n")
    if not suite.ran:
        raise SandboxError("no test ran")
    return int(suite.failed)


if __name__ == "__main__":
    run_script(main)
