"""spark-submit. No node runs the driver of cluster mode, so executors come from client mode."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from sandbox import tools

from .stage import IMPOSSIBLE, PROGRAMS, Process, Stage, expect, uid

CLUSTER_MODE = "--deploy-mode=cluster", "--class=Main", "local:///app.jar"
CLIENT_MODE = (
    "--conf=spark.driver.host=127.0.0.1",
    "--conf=spark.driver.bindAddress=127.0.0.1",
    "--conf=spark.ui.enabled=false",
    "--conf=spark.executor.instances=1",
    # No executor will ever register.
    "--conf=spark.scheduler.minRegisteredResourcesRatio=0",
    str(PROGRAMS / "spark_app.py"),
)


def java() -> Path:
    return tools.from_conda_forge("openjdk=17").parent / "lib/jvm"


def install() -> Path:
    java()
    return tools.from_pypi("pyspark==4.3.0")


def submit(stage: Stage, name: str, mode: tuple[str, ...], architecture: str = "amd64") -> Process:
    program, *settings, _ = shlex.split(stage.recipe("Spark", architecture).replace("\\\n", ""))
    server = stage.kubectl.json("config", "view")["clusters"][0]["cluster"]["server"]
    return stage.start(
        name,
        install() / program,
        f"--master=k8s://{server}",
        *settings,
        *mode,
        JAVA_HOME=str(java()),
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="localhost",
        SPARK_LOCAL_DIRS=str(stage.home),
    )


def create_queues(stage: Stage) -> None:
    """Two copies of the example's queue, of which the drivers' does not preempt."""
    _, cluster_queue, local_queue = stage.kubectl.render("-f", "examples/queue.yaml")
    for name, policy in ("drivers", "Never"), ("executors", "LowerPriority"):
        cluster_queue["metadata"]["name"] = local_queue["metadata"]["name"] = name
        cluster_queue["spec"]["preemption"]["withinClusterQueue"] = policy
        local_queue["spec"]["clusterQueue"] = name
        stage.kubectl.apply(cluster_queue, local_queue)


def play(stage: Stage) -> Iterator[str]:
    create_queues(stage)
    yield from executors(stage)
    yield from driver(stage)


def executors(stage: Stage) -> Iterator[str]:
    stage.take_quota("executors")
    application = submit(stage, "client-mode", CLIENT_MODE)
    stage.queued()
    yield "an executor waits"

    stage.free_quota()
    pod = stage.running("spark-role=executor")
    yield "it runs once there is quota"

    stage.preempt(pod, "executors")
    stage.queued()
    stage.free_quota()
    stage.running("spark-role=executor")
    yield "after a preemption, its replacement queues and runs"

    stage.write("stop", "")
    stage.succeeds(application)
    stage.nothing_is_left()
    yield "the application ends, and leaves nothing"


def driver(stage: Stage) -> Iterator[str]:
    stage.take_quota("drivers")
    submission = submit(stage, "cluster-mode", CLUSTER_MODE)
    (waiting,) = stage.queued()
    stage.free_quota()
    pod = stage.running("spark-role=driver")
    expect(uid(pod) == uid(waiting), "the driver was replaced")
    yield "a driver waits in its own queue, and runs"

    stage.finish(pod)
    stage.succeeds(submission)
    # Spark keeps a driver's pod for its logs.
    stage.take_quota("drivers")
    stage.kubectl("delete", "pods", "--all")
    stage.nothing_is_left()
    yield "once it has ended, its pod holds no quota"

    submission = submit(stage, "impossible-image", CLUSTER_MODE, IMPOSSIBLE)
    stage.until("spark-submit to end", lambda: submission.child.poll() is not None)
    expect("phase: Failed" in submission.output(), f"{submission.log} shows no failure")
    (failed,) = stage.pods()
    expect(failed["status"]["reason"] == "IncompatibleImage", "the driver's pod gives no cause")
    code = submission.child.returncode
    yield f"impossible-image: spark-submit exits with {code}, and the driver's pod has the cause"
