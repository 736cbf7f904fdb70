"""The options that choose which build of Tollgate a script runs."""

import argparse
import os
from pathlib import Path

from . import controller


def executable(text: str) -> Path:
    path = Path(text)
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{path} is not an executable file")
    return path.resolve()


def add_options(parser: argparse.ArgumentParser, profile: str = "dev") -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--profile",
        default=profile,
        help=f"build Tollgate with this Cargo profile, such as quick; by default {profile}",
    )
    choice.add_argument("--binary", type=executable, help="run this build instead of making one")


def chosen(options: argparse.Namespace) -> Path:
    given: Path | None = options.binary
    return given or controller.build("build", f"--profile={options.profile}")
