#!/usr/bin/env python3
"""Checks the Helm chart against config/, the selector for Kueue, the alerts and the dashboard.

With KUEUE_SOURCE, the selector is also tried on that Kueue's manifests and chart.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from difflib import unified_diff
from os.path import relpath
from pathlib import Path

from sandbox import ROOT, SandboxError, control_plane, tools
from sandbox.processes import run_script

# Kustomizations, their components, and the Helm values that must give the same objects.
VARIANTS: list[tuple[list[str], list[str], str]] = [
    (["config"], [], "admitter=kueue"),
    (["config/embedded"], [], "admitter=embedded"),
    (["config"], ["pull-secrets", "bypass-policy"], "pullSecrets=true,bypassPolicy.enabled=true"),
    (["config/admission-check"], ["pull-secrets"], "admissionCheckOnly=true,pullSecrets=true"),
    (["config"], ["gate-policy"], "gatePolicy=true"),
    (["config"], ["gate-policy-v1"], "gatePolicy=true"),
    (
        ["config/embedded", "config/scheduler"],
        ["feature-groups"],
        "admitter=embedded,scheduler.enabled=true,featureGroups=true",
    ),
]
SHIPPED_SCHEDULER = "v1.34.3"
V1_POLICIES = "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy"

SELECTOR = ROOT / "config/kueue"
OUR_EXPRESSION = ["- key: tollgate.dev/queue", "operator: DoesNotExist"]

KEEP = {
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "any", "annotations": {"helm.sh/resource-policy": "keep"}},
}


def run(program: str | Path, *arguments: str | Path) -> str:
    done = subprocess.run(
        [program, *arguments], cwd=ROOT, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise SandboxError(f"{Path(program).name} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def kustomized(folder: Path, resources: list[Path], components: list[str]) -> list[str]:
    """Both sides go through kustomize, which puts objects and their keys in one order."""
    kustomization = {
        "resources": [relpath(it, folder) for it in resources],
        "components": [relpath(ROOT / "config/components" / it, folder) for it in components],
        # The one difference that is meant: Helm must never delete the CRDs.
        "patches": [{"target": {"kind": "CustomResourceDefinition"}, "patch": json.dumps(KEEP)}],
        # Without a change to make, kustomize would keep each scalar as it was written.
        "buildMetadata": ["managedByLabel"],
    }
    (folder / "kustomization.yaml").write_text(json.dumps(kustomization))
    return run(tools.program("kustomize"), "build", folder).splitlines()


def check_chart(folder: Path) -> None:
    helm = tools.program("helm")
    run(helm, "lint", "--strict", "charts/tollgate")
    for bases, components, values in VARIANTS:
        rendered = folder / "rendered.yaml"
        settings = ["--namespace=tollgate-system", f"--set=createNamespace=true,{values}"]
        settings.append(f"--kube-version={SHIPPED_SCHEDULER}-eks.1")
        if "gate-policy-v1" in components:
            settings.append(f"--api-versions={V1_POLICIES}")
        rendered.write_text(run(helm, "template", "tollgate", "charts/tollgate", *settings))
        if rendered.read_text().count("resource-policy: keep") != rendered.read_text().count(
            "kind: CustomResourceDefinition"
        ):
            raise SandboxError("the chart would let Helm delete a CRD")
        shipped = kustomized(folder, [ROOT / it for it in bases], components)
        sides = shipped, kustomized(folder, [rendered], [])
        if difference := "\n".join(unified_diff(*sides, bases[0], values, lineterm="")):
            raise SandboxError(f"the chart differs from config/:\n{difference}")
        count = sum(it.startswith("kind:") for it in sides[0])
        print(f"Helm with {values} renders the same {count} objects as kustomize.")


def stand_in_chart(folder: Path) -> Path:
    """Kueue's pod webhooks with selectors of the user's own, and a bystander."""
    own = {"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "c", "operator": "Exists"}]}
    (folder / "templates").mkdir(parents=True)
    (folder / "Chart.yaml").write_text("{apiVersion: v2, name: kueue, version: 0.0.0}")
    for stage, app, webhooks in [
        ("Mutating", "kueue", ["mjob.kb.io", "mpod.kb.io"]),
        ("Validating", "kueue", ["vpod.kb.io", "vjob.kb.io"]),
        ("Mutating", "other", ["pods.example.com"]),
    ]:
        configuration = {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": f"{stage}WebhookConfiguration",
            "metadata": {"name": app, "labels": {"app.kubernetes.io/name": app}},
            "webhooks": [{"name": it, "objectSelector": own} for it in webhooks],
        }
        (folder / f"templates/{app}-{stage}.yaml").write_text(json.dumps(configuration))
    return folder


def adds_only_the_selector(what: str, before: list[str], after: list[str]) -> None:
    difference = list(unified_diff(before, after, lineterm="", n=0))[2:]
    changes = [it for it in difference if not it.startswith("@@")]
    added = [it.removeprefix("+").strip() for it in changes]
    if [it for it in added if it not in ("objectSelector:", "matchExpressions:")] != (
        OUR_EXPRESSION * 2
    ):
        raise SandboxError(f"config/kueue changes {what} wrongly:\n" + "\n".join(difference))
    print(f"config/kueue adds the selector to {what}, and changes nothing else.")


def check_selector(folder: Path) -> None:
    helm, rendered = tools.program("helm"), folder / "rendered.yaml"
    kubectl = tools.kubernetes(control_plane.NEWEST)
    os.environ["PATH"] = f"{kubectl}{os.pathsep}{os.environ['PATH']}"
    os.environ["HELM_DATA_HOME"] = str(folder / "helm")
    os.environ.pop("HELM_PLUGINS", None)
    run(helm, "plugin", "install", SELECTOR)

    def chart(path: Path, *flags: str) -> list[str]:
        rendered.write_text(run(helm, "template", "kueue", path, *flags))
        return kustomized(folder, [rendered], [])

    charts = {"a stand-in for Kueue's chart": stand_in_chart(folder / "chart")}
    if source := os.environ.get("KUEUE_SOURCE"):
        charts["Kueue's chart"] = Path(source, "charts/kueue").resolve()
        manifests = [Path(source, "config/default").resolve()]
        sides = kustomized(folder, manifests, []), kustomized(folder, manifests, ["../kueue"])
        adds_only_the_selector("Kueue's manifests", *sides)
    for what, path in charts.items():
        adds_only_the_selector(what, chart(path), chart(path, "--post-renderer=tollgate-selector"))


def check_monitoring(folder: Path) -> None:
    promtool = shutil.which("promtool")
    if not promtool:
        raise SandboxError("promtool is not on PATH; it comes with Prometheus")
    run(promtool, "check", "rules", "config/monitoring/alerts.yaml")
    run(promtool, "test", "rules", "tests/data/alerts-test.yaml")
    panels = json.loads((ROOT / "config/monitoring/dashboard.json").read_text())["panels"]
    queries = [re.sub(r"\$__\w+", "5m", it["expr"]) for p in panels for it in p["targets"]]
    rules = [{"record": f"query{index}", "expr": it} for index, it in enumerate(queries)]
    (folder / "queries.yaml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    run(promtool, "check", "rules", folder / "queries.yaml")
    print(f"promtool passes the alerts, their tests and the dashboard's {len(queries)} queries.")


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        check_chart(Path(folder).resolve())
        check_selector(Path(folder).resolve())
        check_monitoring(Path(folder))
    return 0


if __name__ == "__main__":
    run_script(main)
