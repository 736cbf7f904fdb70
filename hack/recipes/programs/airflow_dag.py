"""An Airflow DAG whose one task is the recipe."""

from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG  # type: ignore[import-not-found]

# The stand-in nodes serve no logs.
with DAG("recipe", default_args={"get_logs": False, "retry_delay": timedelta(seconds=1)}):
    exec((Path.home() / "recipe.py").read_text())
