#!/usr/bin/env python3
"""Installs or removes config/scheduler in kubectl's current context."""

import argparse
import json
import os
import re
import shutil
import subprocess

from sandbox import ROOT, SandboxError
from sandbox.controller import NAMESPACE
from sandbox.processes import run_script

KUSTOMIZATION = "config/scheduler"
NAME = "tollgate-scheduler"


def kubectl(*arguments: str, stdin: str = "") -> str:
    program = shutil.which(os.environ.get("KUBECTL", "kubectl"))
    if not program:
        raise SandboxError("kubectl is not on PATH; install it, or name it in KUBECTL")
    return subprocess.check_output([program, *arguments], input=stdin, text=True, cwd=ROOT)


def fitted(manifests: str, server: str, image: str, scheduler_repository: str) -> str:
    """A managed cluster adds to its version, as in v1.31.2-gke.1, and no such image exists."""
    version = re.match(r"v1\.(\d+)\.\d+", server)
    if not version:
        raise SandboxError(f"cannot read the cluster's version {server!r}")
    if int(version[1]) < 25:
        group = "kubescheduler.config.k8s.io"
        manifests = manifests.replace(f"{group}/v1", f"{group}/v1beta3")
    scheduler = json.dumps(f"{scheduler_repository}:{version[0]}")
    manifests = re.sub(r"\S+/kube-scheduler:\S+", lambda _: scheduler, manifests)
    return manifests.replace("image: controller", f"image: {json.dumps(image)}")


def deploy(image: str, scheduler_repository: str) -> None:
    server = json.loads(kubectl("get", "--raw=/version"))["gitVersion"]
    manifests = fitted(kubectl("kustomize", KUSTOMIZATION), server, image, scheduler_repository)
    if not kubectl("get", "namespace", NAMESPACE, "--ignore-not-found"):
        print(kubectl("apply", "-f", "config/base/namespace.yaml"), end="")
    print(kubectl("apply", "-f", "-", stdin=manifests), end="")


def undeploy() -> None:
    # In the foreground, so that no scheduler is left to create its Lease again.
    for target in (f"deployment/{NAME}", f"lease/{NAME}"):
        how = "--ignore-not-found", "--cascade=foreground"
        print(kubectl("delete", target, "-n", NAMESPACE, *how), end="")
    print(kubectl("delete", "-k", KUSTOMIZATION, "--ignore-not-found"), end="")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["deploy", "undeploy"])
    parser.add_argument("--image", default="controller", help="Tollgate's image")
    parser.add_argument("--scheduler-repository", default="registry.k8s.io/kube-scheduler")
    options = parser.parse_args()
    if options.action == "deploy":
        deploy(options.image, options.scheduler_repository)
    else:
        undeploy()
    return 0


if __name__ == "__main__":
    run_script(main)
