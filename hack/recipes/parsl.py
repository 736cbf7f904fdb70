"""Parsl's KubernetesProvider, in a namespace with a default queue, under the gate policy."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from sandbox import registry, tools

from .stage import PROGRAMS, Stage, expect

NAMESPACE = "pipelines"


def install() -> Path:
    return tools.from_pypi("parsl[kubernetes]==2026.10.26")


def prepare_namespace(stage: Stage) -> None:
    stage.kubectl("create", "namespace", NAMESPACE)
    *_, local_queue = stage.kubectl.render("-f", "examples/queue.yaml")
    local_queue["metadata"]["namespace"] = NAMESPACE
    stage.kubectl.apply(local_queue)
    stage.kubectl(*shlex.split(stage.recipe("Launchers that cannot set labels"))[1:])
    stage.kubectl("apply", "-f", "config/components/gate-policy/policy.yaml")
    stage.until("a ServiceAccount", lambda: stage.kubectl("get", "sa", "-n", NAMESPACE))
    image = registry.push(stage.registry, "probe", "amd64")
    probe = "run", "probe", f"--image={image}", "-n", NAMESPACE, "--dry-run=server"
    stage.until("the gate policy", lambda: "schedulingGates" in stage.kubectl.json(*probe)["spec"])


def play(stage: Stage) -> Iterator[str]:
    prepare_namespace(stage)
    stage.write("recipe.py", stage.recipe("Parsl"))
    stage.take_quota()
    script = stage.start("script", install() / "python", PROGRAMS / "parsl_app.py")
    stage.queued()
    yield "a block waits in its namespace's default queue"

    stage.free_quota()
    pod = stage.running()
    yield "it runs once there is quota"

    stage.preempt(pod)
    stage.queued()
    stage.free_quota()
    name = stage.running()["metadata"]["name"]
    expect(name == pod["metadata"]["name"], "the block is back under another name")
    yield "after a preemption it is back, under the name that Parsl knows"

    stage.write("stop", "")
    stage.succeeds(script)
    stage.nothing_is_left()
    yield "the script ends, and leaves nothing"
