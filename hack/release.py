#!/usr/bin/env python3
"""Writes a release's manifest file and Helm chart, both naming its image."""

import argparse
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from sandbox import ROOT, SandboxError, tools
from sandbox.processes import run_script

CHART = ROOT / "charts/tollgate"
PLACEHOLDER = "image: controller"


def output_of(program: str, *arguments: str | Path) -> str:
    return subprocess.check_output([tools.program(program), *arguments], text=True)


def version(tag: str | None) -> str:
    """The crate, the chart and the tag must agree, or a release would misname itself."""
    cargo, chart = (ROOT / "Cargo.toml").read_text(), (CHART / "Chart.yaml").read_text()
    own = str(re.findall(r'^version = "(.+)"$', cargo, re.MULTILINE)[0])
    others = dict(re.findall(r"^(version|appVersion): (.+)$", chart, re.MULTILINE))
    for field, value in others.items():
        if value != own:
            raise SandboxError(f"Chart.yaml has {field} {value}, and Cargo.toml has {own}")
    if tag and tag != f"v{own}":
        raise SandboxError(f"the tag is {tag}, and Cargo.toml has the version {own}")
    return own


def with_image(text: str, image: str) -> str:
    if PLACEHOLDER not in text:
        raise SandboxError(f"found no {PLACEHOLDER!r} to replace")
    return text.replace(PLACEHOLDER, f"image: {json.dumps(image)}")


def package_chart(image: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(CHART, Path(scratch, CHART.name)))
        values = copy / "values.yaml"
        values.write_text(with_image(values.read_text(), image))
        output_of("helm", "package", copy, f"--destination={folder}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", help="the image's name, without a tag")
    parser.add_argument("folder", type=Path, help="where to write them")
    parser.add_argument("--tag", help="the Git tag that is being released")
    options = parser.parse_args()
    number = version(options.tag)
    image, folder = f"{options.repository}:{number}", options.folder
    folder.mkdir(parents=True, exist_ok=True)

    manifests = output_of("kustomize", "build", ROOT / "config")
    (folder / "tollgate.yaml").write_text(with_image(manifests, image))
    package_chart(image, folder)
    chart = folder / f"{CHART.name}-{number}.tgz"
    if image not in output_of("helm", "template", chart):
        raise SandboxError(f"{chart} does not install {image}")
    print(f"Wrote tollgate.yaml and {chart.name} to {folder}, for {image}")
    return 0


if __name__ == "__main__":
    run_script(main)
