"""Airflow's KubernetesPodOperator, under `airflow dags test`."""

from collections.abc import Iterator
from pathlib import Path

from sandbox import tools

from .stage import IMPOSSIBLE, PROGRAMS, Process, Stage, expect


def install() -> Path:
    return tools.from_pypi(
        "apache-airflow==3.3.2", "apache-airflow-providers-cncf-kubernetes==10.25.0"
    )


def play(stage: Stage) -> Iterator[str]:
    def airflow(name: str, *arguments: str) -> Process:
        return stage.start(
            name,
            install() / "airflow",
            *arguments,
            AIRFLOW__CORE__DAGS_FOLDER=str(PROGRAMS / "airflow_dag.py"),
            AIRFLOW__CORE__LOAD_EXAMPLES="false",
        )

    def run(name: str, recipe: str) -> Process:
        stage.write("recipe.py", recipe)
        return airflow(name, "dags", "test", "recipe")

    stage.succeeds(airflow("migrate", "db", "migrate"))
    stage.take_quota()
    dag = run("dag", stage.recipe("Airflow"))
    stage.queued()
    stage.says(dag, "insufficient unused quota")
    yield "the task waits, and its log says why"

    stage.free_quota()
    pod = stage.running()
    stage.says(dag, "Pod has reached Running phase")
    yield "it runs once there is quota"

    stage.preempt(pod)
    stage.queued()
    stage.free_quota()
    pod = stage.running()
    yield "after a preemption, its retry queues and runs"

    stage.finish(pod)
    stage.succeeds(dag)
    stage.nothing_is_left()
    yield "the DAG succeeds, and leaves nothing"

    for name, recipe, cause in (
        ("impossible-image", stage.recipe("Airflow", IMPOSSIBLE), f"linux/{IMPOSSIBLE}"),
        ("no-such-queue", stage.recipe("Airflow").replace("user-queue", "absent"), "QueueNotReady"),
    ):
        fails_with(stage, run(name, recipe), cause)
        stage.nothing_is_left()
        yield f"{name}: the DAG fails, and its log has the cause"


def fails_with(stage: Stage, dag: Process, cause: str) -> None:
    stage.until("the DAG to fail", dag.child.poll)
    events = [line for line in dag.output().splitlines() if "Pod Event:" in line]
    expect(any(cause in it for it in events), f"{dag.log} shows no Event with {cause!r}")
