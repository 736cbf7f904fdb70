"""Direct calls to an API server, where kubectl would be too slow."""

import json
import ssl
from collections.abc import Iterator
from http.client import HTTPSConnection
from pathlib import Path

from sandbox import SandboxError
from sandbox.kubectl import Object


class Refused(SandboxError):
    """The API server answered with an error."""


class Client:
    def __init__(self, kubeconfig: Path) -> None:
        config = json.loads(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        self._address = cluster["server"].removeprefix("https://")
        self._trust = ssl.create_default_context(cafile=cluster["certificate-authority"])
        self.headers = {"Authorization": f"Bearer {config['users'][0]['user']['token']}"}

    def connect(self) -> HTTPSConnection:
        return HTTPSConnection(self._address, context=self._trust)

    def send(
        self, method: str, path: str, body: Object | list[Object] | None = None
    ) -> Object | None:
        """`None` if the API server refuses, which under faults is routine."""
        try:
            return self.require(method, path, body)
        except Refused:
            return None

    def require(self, method: str, path: str, body: Object | list[Object] | None = None) -> Object:
        patch = "json-patch" if isinstance(body, list) else "strategic-merge-patch"
        kind = f"application/{patch}+json" if method == "PATCH" else "application/json"
        connection = self.connect()
        try:
            data = json.dumps(body) if body else None
            connection.request(method, path, data, self.headers | {"Content-Type": kind})
            response = connection.getresponse()
            if response.status >= 300:
                raise Refused(f"{method} {path}: {response.read().decode(errors='replace')}")
            answer: Object = json.load(response)
            return answer
        finally:
            connection.close()

    def watch(self, path: str, accept: str = "application/json") -> Iterator[Object]:
        """Every object as it is now, then every change. It fails rather than skip one."""
        listed = self.send("GET", path)
        if listed is None:
            raise SandboxError(f"cannot list {path}")
        yield from ({"type": "ADDED", "object": it} for it in listed["items"])
        yield {"type": "LISTED"}
        version = listed["metadata"]["resourceVersion"]
        query = f"{path}{'&' if '?' in path else '?'}watch=true"
        headers = self.headers | {"Accept": accept}
        while True:
            connection = self.connect()
            connection.request("GET", f"{query}&resourceVersion={version}", headers=headers)
            for line in connection.getresponse():
                event = json.loads(line)
                if event.get("type") not in ("ADDED", "MODIFIED", "DELETED"):
                    raise SandboxError(f"the watch on {path} broke: {event}")
                version = event["object"]["metadata"]["resourceVersion"]
                yield event
