"""A hub on loopback with no proxy and no log-in, which the suite drives with a token."""

import os
from pathlib import Path
from typing import Any

from jupyterhub.proxy import Proxy  # type: ignore[import-not-found]

ROUTES: dict[str, Any] = {}


class RouteTable(Proxy):  # type: ignore[misc]
    """Remembers routes, and forwards nothing."""

    should_start = False

    async def add_route(self, routespec: str, target: str, data: Any) -> None:
        ROUTES[routespec] = {"routespec": routespec, "target": target, "data": data}

    async def delete_route(self, routespec: str) -> None:
        ROUTES.pop(routespec, None)

    async def get_all_routes(self) -> dict[str, Any]:
        return dict(ROUTES)


c = get_config()  # type: ignore[name-defined]  # noqa: F821
port = int(os.environ["HUB_PORT"])
c.JupyterHub.bind_url = c.JupyterHub.hub_bind_url = f"http://127.0.0.1:{port}"
c.JupyterHub.proxy_class = RouteTable
c.JupyterHub.authenticator_class = "null"
c.JupyterHub.spawner_class = "kubespawner.KubeSpawner"
c.JupyterHub.tornado_settings = {"slow_spawn_timeout": 0}
c.JupyterHub.services = [{"name": "suite", "api_token": os.environ["HUB_TOKEN"]}]
c.JupyterHub.load_roles = [
    {"name": "suite", "services": ["suite"], "scopes": ["admin:users", "admin:servers"]}
]
# The hub waits for any answer from the notebook, which no stand-in node runs. It gives one itself.
c.KubeSpawner.port = port
c.KubeSpawner.poll_interval = 1

exec((Path.home() / "recipe.py").read_text())
