"""JupyterHub with KubeSpawner, through the API that its pages use."""

import json
import secrets
import urllib.request
from collections.abc import Iterator
from http.client import HTTPResponse
from pathlib import Path

from sandbox import SandboxError, registry, tools
from sandbox.processes import free_port

from .stage import IMPOSSIBLE, PROGRAMS, Stage


def install() -> Path:
    return tools.from_pypi("jupyterhub==6.1.1", "jupyterhub-kubespawner==7.1.0")


class Hub:
    """A new hub, with one user."""

    def __init__(self, stage: Stage, name: str, recipe: str) -> None:
        port, self.token = free_port(), secrets.token_hex(16)
        self.api = f"http://127.0.0.1:{port}/hub/api"
        stage.write("recipe.py", recipe)
        self.process = stage.start(
            name,
            install() / "jupyterhub",
            f"--config={PROGRAMS}/jupyterhub_config.py",
            f"--db=sqlite:///{name}.sqlite",
            HUB_PORT=str(port),
            HUB_TOKEN=self.token,
        )
        stage.until("the hub", lambda: registry.answers(self.api))
        self.call("POST", "").close()

    def call(self, method: str, path: str) -> HTTPResponse:
        headers = {"Authorization": f"token {self.token}"}
        request = urllib.request.Request(
            f"{self.api}/users/ada{path}", None, headers, method=method
        )
        try:
            response: HTTPResponse = urllib.request.urlopen(request, timeout=120)
        except OSError as error:
            raise SandboxError(f"{method} {path}: {error}; see {self.process.log}") from error
        return response

    def spawn(self) -> None:
        self.call("POST", "/server").close()

    def shows(self, *parts: str) -> None:
        """Follows the spawn page's messages until one has all these parts."""
        with self.call("GET", "/server/progress") as stream:
            # The hub sends a blank line every 8 s, so this bounds the wait.
            for _, line in zip(range(100), stream, strict=False):
                if line.startswith(b"data:"):
                    message = json.loads(line.removeprefix(b"data:"))["message"]
                    if all(part in message for part in parts):
                        return
        raise SandboxError(f"the spawn page never said {parts}; see {self.process.log}")

    def has_no_server(self) -> bool:
        with self.call("GET", "") as response:
            return not json.load(response)["servers"]


def play(stage: Stage) -> Iterator[str]:
    hub = Hub(stage, "hub", stage.recipe("JupyterHub"))
    stage.take_quota()
    hub.spawn()
    stage.queued()
    hub.shows("insufficient unused quota")
    yield "the server waits, and the spawn page says why"

    stage.free_quota()
    pod = stage.running()
    hub.shows("Server ready")
    yield "it starts once there is quota"

    stage.preempt(pod)
    stage.until("the hub to notice", hub.has_no_server)
    hub.spawn()
    stage.queued()
    stage.free_quota()
    stage.running()
    hub.shows("Server ready")
    yield "after a preemption it is stopped, and can be started again"

    hub.call("DELETE", "/server").close()
    stage.nothing_is_left()
    yield "stopping it leaves nothing"

    for name, recipe, cause in (
        ("impossible-image", stage.recipe("JupyterHub", IMPOSSIBLE), f"linux/{IMPOSSIBLE}"),
        ("no-such-queue", stage.recipe("JupyterHub").replace("user-queue", "absent"), "absent"),
    ):
        hub.process.kill()
        hub = Hub(stage, name, recipe)
        hub.spawn()
        hub.shows("Spawn failed", cause)
        stage.nothing_is_left()
        yield f"{name}: the spawn fails, and its page has the cause"
