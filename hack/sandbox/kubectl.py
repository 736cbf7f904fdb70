"""kubectl, for one cluster."""

import json
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import ROOT, SandboxError

Object = dict[str, Any]
CRD_CHECKS = 120


@dataclass
class Kubectl:
    program: Path
    kubeconfig: Path

    def __call__(self, *arguments: str | Path, stdin: str = "") -> str:
        command: list[str | Path] = [
            self.program,
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.kubeconfig.with_name('kubectl-cache')}",
            *arguments,
        ]
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, cwd=ROOT, check=False
        )
        if done.returncode != 0:
            raise SandboxError(f"kubectl {' '.join(map(str, arguments))}: {done.stderr.strip()}")
        return done.stdout

    def succeeds(self, *arguments: str | Path) -> bool:
        try:
            self(*arguments)
        except SandboxError:
            return False
        return True

    def json(self, *arguments: str | Path, stdin: str = "") -> Object:
        answer: Object = json.loads(self(*arguments, "--output=json", stdin=stdin))
        return answer

    def render(self, *source: str | Path) -> list[Object]:
        """The objects of a file (`-f`) or a kustomization (`-k`)."""
        text = self("create", "--dry-run=client", "--validate=false", "--output=json", *source)
        objects = []
        while text := text.lstrip():
            item, end = json.JSONDecoder().raw_decode(text)
            objects.append(item)
            text = text[end:]
        return objects

    def apply(self, *objects: Object) -> str:
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        return self("apply", "--server-side", "-f", "-", stdin=json.dumps(listed))

    def wait_for_crds(self) -> None:
        """`kubectl wait` fails on a CRD that has no conditions yet."""
        for _ in range(CRD_CHECKS):
            if all(is_established(it) for it in self.json("get", "crds")["items"]):
                return
            time.sleep(0.5)
        raise SandboxError("the CRDs were not established in time")


def is_established(crd: Object) -> bool:
    conditions = crd.get("status", {}).get("conditions") or []
    return any(it["type"] == "Established" and it["status"] == "True" for it in conditions)


def write_kubeconfig(path: Path, cluster: Object, token: str) -> Path:
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": path.stem, "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": path.stem}}],
        "current-context": "sandbox",
    }
    path.touch(mode=0o600)
    path.write_text(json.dumps(config))
    return path
