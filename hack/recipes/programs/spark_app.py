"""Keeps a SparkContext, and so its executors, until the file `stop` appears."""

import time
from pathlib import Path

from pyspark import SparkContext  # type: ignore[import-not-found]

with SparkContext():
    while not Path("stop").exists():
        time.sleep(0.5)
