"""Keeps Parsl loaded with the recipe's provider until the file `stop` appears."""

import time
from pathlib import Path
from typing import Any

import parsl  # type: ignore[import-not-found]

if __name__ == "__main__":
    recipe: dict[str, Any] = {}
    exec(Path("recipe.py").read_text(), recipe)
    # Without an address, it asks a public service for one, and listens on every interface.
    executor = parsl.HighThroughputExecutor(provider=recipe["provider"], address="127.0.0.1")
    # It would give up an idle block after two minutes.
    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0, max_idletime=3600.0)):
        while not Path("stop").exists():
            time.sleep(0.5)
