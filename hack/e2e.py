#!/usr/bin/env python3
"""Runs the end-to-end suite in tests/e2e. See docs/development.md for the ways to run it."""

import argparse
import json
import os
import re
import signal
import subprocess
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from pathlib import Path

from sandbox import (
    CACHE,
    ROOT,
    SandboxError,
    cluster,
    control_plane,
    controller,
    deployed,
    kind,
    private_registry,
    registry,
    runnable,
    scheduler,
    tools,
)
from sandbox.controller import Controller
from sandbox.kubectl import Kubectl
from sandbox.kueue import Kueue
from sandbox.processes import Servers, run_script

# The entry of tests/e2e/needs.rs that checks every declared need against the cluster.
NEEDS_REPORT = "needs::report"
THREADS = 6


class Phase(Enum):
    """When a test runs. tests/e2e/needs.rs says which needs select a phase, and why."""

    FIRST = "first"
    TOGETHER = "together"
    ALONE = "alone"
    LAST = "last"
    CRDS = "crds"


@dataclass
class Need:
    # The test that declares it, or the module that declares it for all its tests.
    scope: str
    what: str
    met: bool
    phase: str | None

    def applies_to(self, test: str) -> bool:
        return f"{test}::".startswith(f"{self.scope}::")


@dataclass
class Plan:
    """Which tests run on one cluster, and which are skipped."""

    phases: dict[Phase, list[str]]
    # The scope and the unmet need that keep each test from running.
    skipped: dict[str, tuple[str, str]]

    @staticmethod
    def of(tests: list[str], needs: list[Need], phases: Collection[Phase]) -> "Plan":
        plan = Plan({phase: [] for phase in Phase}, {})
        # A module sorts before its tests, so the widest reason for skipping is the one reported.
        needs = sorted(needs, key=lambda it: it.scope)
        for test in tests:
            own = [it for it in needs if it.applies_to(test)]
            phase, *others = {Phase(it.phase) for it in own if it.phase} or {Phase.TOGETHER}
            if others:
                raise SandboxError(f"the needs of {test} put it in more than one phase")
            if phase not in phases:
                continue
            if unmet := next((it for it in own if not it.met), None):
                plan.skipped[test] = unmet.scope, unmet.what
            else:
                plan.phases[phase].append(test)
        return plan

    def skip_report(self) -> list[str]:
        return [
            f"    skipped {scope} ({count}): needs {what}"
            for (scope, what), count in Counter(self.skipped.values()).items()
        ]


@dataclass
class Target:
    """A cluster to test, and the `E2E_` variables that say what else the run provides."""

    title: str
    servers: Servers
    kubectl: Kubectl
    variables: dict[str, str]
    # Stops the shared Tollgate, for the tests that start their own.
    stop_tollgate: Callable[[], None] = lambda: None

    def environment(self) -> dict[str, str]:
        # An inherited variable would claim something that this run does not provide.
        inherited = {name: it for name, it in os.environ.items() if not name.startswith("E2E_")}
        access = {
            "KUBECONFIG": str(self.kubectl.kubeconfig),
            "E2E_KUBECTL": str(self.kubectl.program),
        }
        return inherited | access | self.variables


@dataclass
class Suite:
    executable: Path
    only: list[str]
    report: list[str] = field(default_factory=list)
    failed: bool = False
    ran: int = 0

    def plan(self, target: Target, phases: Collection[Phase] = tuple(Phase)) -> Plan:
        """For the tests of these phases that `--only` selects."""
        listed = subprocess.check_output([self.executable, "--list"], text=True)
        tests = re.findall(r"^(\S+): test$", listed, re.MULTILINE)
        tests.remove(NEEDS_REPORT)

        file = target.servers.state / "needs.json"
        checked = subprocess.run(
            [self.executable, "--ignored", "--exact", NEEDS_REPORT],
            env=target.environment() | {"E2E_NEEDS_FILE": str(file)},
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
        if checked.returncode != 0:
            raise SandboxError(f"cannot tell which tests this cluster can run:\n{checked.stdout}")
        needs = [Need(**it) for it in json.loads(file.read_text())]
        for need in needs:
            if not any(map(need.applies_to, tests)):
                raise SandboxError(f"{need.scope} has needs!, but is no test or module of tests")
        chosen = [it for it in tests if any(text in it for text in self.only)]
        return Plan.of(chosen, needs, phases)

    def command(self, tests: list[str], threads: int = 1) -> list[str]:
        self.ran += len(tests)
        return [str(self.executable), f"--test-threads={threads}", "--exact", *tests]

    def run(self, target: Target, tests: list[str], threads: int = 1) -> bool:
        if not tests:
            return True
        command = self.command(tests, threads)
        done = subprocess.run(command, env=target.environment(), cwd=ROOT, check=False)
        return done.returncode == 0

    def run_beside(self, target: Target, tests: list[str], other: Callable[[], None]) -> bool:
        """Runs the tests one at a time while `other` runs, and shows their output afterwards."""
        if not tests:
            other()
            return True
        log = target.servers.state / "tests.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                self.command(tests), env=target.environment(), cwd=ROOT, stdout=file, stderr=file
            )
        try:
            other()
            return process.wait() == 0
        finally:
            process.kill()
            print(f"\n=== {target.title}, continued\n{log.read_text()}", flush=True)

    def record(self, title: str, count: int, passed: bool, logs: Path) -> None:
        self.report.append(
            f"{title}: "
            + (f"all {count} run passed" if passed else f"FAILED; the logs are in {logs}")
        )
        self.failed |= not passed

    def run_on(self, target: Target, meanwhile: Callable[[], None] | None = None) -> Plan:
        """Leaves the tests of the last phase, which the caller has to prepare for and run.

        Those that run alone mostly wait, which leaves the CPU to `meanwhile`.
        """
        print(f"\n=== {target.title}", flush=True)
        plan = self.plan(target)
        first, together, alone = (
            plan.phases[it] for it in (Phase.FIRST, Phase.TOGETHER, Phase.ALONE)
        )
        passed = self.run(target, first)
        passed &= self.run(target, together, THREADS)
        target.stop_tollgate()
        passed &= (
            self.run_beside(target, alone, meanwhile) if meanwhile else self.run(target, alone)
        )
        if audit_log := target.variables.get("E2E_AUDIT_LOG"):
            passed &= was_never_forbidden(Path(audit_log))
        self.record(target.title, len(first + together + alone), passed, target.servers.state)
        return plan

    def run_part(self, target: Target, part: str, tests: list[str], threads: int = 1) -> None:
        if tests:
            passed = self.run(target, tests, threads)
            self.record(f"{target.title}, {part}", len(tests), passed, target.servers.state)

    def finish(self, target: Target, plan: Plan) -> None:
        """Runs the last phase, and reports what was skipped."""
        if tests := plan.phases[Phase.LAST]:
            target.variables["E2E_HELM"] = str(tools.program("helm"))
            self.run_part(target, "uninstalling", tests)
        self.report += plan.skip_report()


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


def client_parts(binary: str | Path, address: str) -> dict[str, str]:
    return {
        "E2E_CLI": json.dumps([str(binary), *controller.registry_flags(address)]),
        "E2E_REGISTRY": address,
        "E2E_ORAS": str(tools.program("oras")),
    }


def local_parts(local: Controller, address: str) -> dict[str, str]:
    command = {"E2E_CONTROLLER": json.dumps(local.command)}
    fronts = private_registry.start(local.servers, address)
    return client_parts(local.command[0], address) | command | fronts


def own_cluster_parts(version: str) -> dict[str, str]:
    """What a cluster has if this run created it."""
    flags = "EXAMPLE_NODES", "EXAMPLE_FEATURES", "SECOND_SCHEDULER", "WHOLE_CLUSTER", "UNINSTALL"
    gates = {"E2E_FEATURE_GATES": ",".join(control_plane.feature_gates(version))}
    return gates | {f"E2E_{it}": "1" for it in flags}


def stop_local(servers: Servers) -> None:
    servers.check()
    servers.stop("tollgate", signal.SIGTERM)


def on_sandboxes(suite: Suite, binary: Path, versions: list[str], kueue: Kueue | None) -> None:
    version, *later = versions
    on_later = partial(on_sandboxes, suite, binary, later, kueue) if later else None
    servers = Servers(CACHE / f"e2e-{version}")
    try:
        started = cluster.start(servers, binary, version, kueue.start if kueue else None)
        variables = local_parts(started.controller, started.registry) | {
            "E2E_AUDIT_LOG": str(servers.state / control_plane.AUDIT_LOG),
            "E2E_EXTENDER": scheduler.start(servers, started.kubectl, binary, started.registry),
        }
        variables |= own_cluster_parts(version)
        if kueue:
            variables["E2E_KUEUE_PID"] = str(servers.pids()["kueue"])
        if kueue and kueue.has_test_settings():
            variables["E2E_KUEUE_SETTINGS"] = "1"
        title = f"Kubernetes {version}, {kueue or 'embedded admitter'}"
        target = Target(title, servers, started.kubectl, variables, lambda: stop_local(servers))
        plan = suite.run_on(target, on_later)
        scheduler.stop(servers, started.kubectl)
        suite.finish(target, plan)
    finally:
        servers.stop_all()


def on_existing(suite: Suite, binary: Path, examples: bool) -> None:
    if not os.environ.get("KUBECONFIG"):
        raise SandboxError("set KUBECONFIG to a cluster that can be thrown away")
    servers = Servers(CACHE / "e2e-existing")
    servers.reset()
    program = kind.kubectl_program()
    kubectl = Kubectl(program, servers.state / "admin.kubeconfig")
    kubectl.kubeconfig.write_bytes(
        subprocess.check_output([program, "config", "view", "--minify", "--flatten"])
    )
    title = f"Context {kubectl('config', 'current-context').strip()}"
    variables = {"E2E_EXAMPLE_NODES": "1"} if examples else {}
    if kubectl("get", "deployment/tollgate", "-n", controller.NAMESPACE, "--ignore-not-found"):
        target = Target(f"{title}, its own Tollgate", servers, kubectl, variables)
        suite.finish(target, suite.run_on(target))
        return
    labels = kubectl("get", "crd/workloads.kueue.x-k8s.io", "--ignore-not-found", "--show-labels")
    kustomization = (
        "config" if labels and "tollgate.dev/embedded" not in labels else "config/embedded"
    )
    try:
        address = registry.start(servers)
        local = Controller.install(servers, kubectl, binary, kustomization, address)
        local.start()
        variables |= local_parts(local, address)
        title += ", a local Tollgate"
        target = Target(title, servers, kubectl, variables, lambda: stop_local(servers))
        suite.finish(target, suite.run_on(target))
        suite.report.append(f"    left installed: {kustomization}, except its Deployment")
    finally:
        servers.stop_all()


def kind_target(installer: deployed.Installer, binary: Path) -> Target:
    """Installs Kueue and Tollgate."""
    servers, settings, address = installer.servers, installer.settings, installer.registry
    architecture = kind.docker("version", "--format={{.Server.Arch}}")
    container = {"image": settings.image, "args": controller.registry_flags(address)}
    variables = client_parts(binary, address) | {
        "E2E_AUDIT_LOG": str(servers.state / kind.AUDIT_LOG),
        "E2E_DEPLOYED": json.dumps(container),
        "E2E_EARLIER_IMAGE": settings.earlier_image,
        "E2E_RUNNABLE": runnable.push(servers.state, address, architecture),
    }
    variables |= own_cluster_parts(control_plane.NEWEST)
    if settings.kueue_manifests and installer.install_kueue():
        variables["E2E_KUEUE_SETTINGS"] = "1"
    installer.install()
    title = f"kind, {'Kueue' if settings.kueue_manifests else 'embedded admitter'}"
    return Target(title, servers, installer.kubectl, variables, installer.stop)


def with_the_chart(suite: Suite, target: Target, installer: deployed.Installer, plan: Plan) -> None:
    """The second scheduler's tests again, and those that need Kueue's pod integration off."""
    if installer.settings.kueue_manifests:
        installer.turn_pod_integration_off()
    phases = suite.plan(target).phases
    together, alone = (
        [it for it in phases[phase] if it in plan.skipped or it.startswith("scheduler::")]
        for phase in (Phase.TOGETHER, Phase.ALONE)
    )
    if together or alone:
        with installer.chart():
            suite.run_part(target, "by Helm", together, THREADS)
            suite.run_part(target, "by Helm, one at a time", alone)
    for test in together + alone:
        plan.skipped.pop(test, None)


def on_kind(suite: Suite, binary: Path, settings: kind.Settings) -> None:
    settings.build_images()
    servers = Servers(CACHE / "e2e-kind" / kind.NAME)
    try:
        with (
            kind.started(servers, settings) as (kubectl, address),
            kind.private_fronts(servers, settings.image, address) as fronts,
        ):
            installer = deployed.Installer(servers, kubectl, settings, address)
            target = kind_target(installer, binary)
            target.variables |= fronts
            plan = suite.run_on(target)
            installer.remove()
            with_the_chart(suite, target, installer, plan)
            suite.finish(target, plan)
    except SandboxError as error:
        raise SandboxError(f"{error}\nThe logs are in {servers.state}") from error
    finally:
        servers.stop_all()


def against_crds(suite: Suite, binary: Path, crds: Path) -> None:
    """Kueue's own schemas judge our writes, and the tests play the admitter."""

    def install(_: Servers, kubectl: Kubectl) -> None:
        kubectl("apply", "--server-side", "-f", crds.resolve())

    print(f"\n=== {crds.name}", flush=True)
    servers = Servers(CACHE / f"e2e-{crds.stem}")
    try:
        started = cluster.start(servers, binary, install_kueue=install)
        variables = {"E2E_REGISTRY": started.registry, "E2E_NO_ADMITTER": "1"}
        target = Target(f"CRDs of {crds.name}", servers, started.kubectl, variables)
        plan = suite.plan(target, {Phase.CRDS})
        tests = plan.phases[Phase.CRDS]
        suite.record(target.title, len(tests), suite.run(target, tests, THREADS), servers.state)
        suite.report += plan.skip_report()
    finally:
        servers.stop_all()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        default=[""],
        metavar="TEXT",
        help="run the tests whose names hold any of these",
    )
    parser.add_argument(
        "--examples", action="store_true", help="with --existing: apply examples/ too"
    )
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--existing", action="store_true", help="use the cluster in $KUBECONFIG")
    target.add_argument("--kind", action="store_true", help="build the image, and use it on kind")
    target.add_argument(
        "--crds",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="check our Workloads against these CRDs",
    )
    options = parser.parse_args()

    kueue, kind_settings = Kueue.from_environment(), kind.Settings.from_environment()
    if options.kind:
        kind_settings.check()
    suite = Suite(controller.build("test", "--test=e2e", "--no-run", target="e2e"), options.only)
    binary = controller.build("test", "--test=e2e", "--no-run")
    if options.existing:
        on_existing(suite, binary, options.examples)
    elif options.kind:
        on_kind(suite, binary, kind_settings)
    elif options.crds:
        for crds in options.crds:
            against_crds(suite, binary, crds)
    else:
        default = control_plane.NEWEST if kueue else f"1.24 {control_plane.NEWEST}"
        versions = os.environ.get("KUBERNETES_VERSION", "").split() or default.split()
        on_sandboxes(suite, binary, list(dict.fromkeys(versions)), kueue)
        if not kueue:
            suite.report.append("Not run against real Kueue: set KUEUE_BINARY and KUEUE_SOURCE.")
    print("\n=== End-to-end summary", *suite.report, sep="\n")
    if not suite.ran:
        raise SandboxError("no test ran")
    return int(suite.failed)


if __name__ == "__main__":
    run_script(main)
