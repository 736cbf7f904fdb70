"""One scenario's way to the real registry: a proxy that can delay, throttle and refuse."""

import contextlib
import hashlib
import json
import subprocess
import tempfile
import threading
import time
import urllib.request
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from sandbox import tools
from sandbox.registry import MANIFEST

from .truth import Image

ARTIFACT = "application/vnd.nfd.image-compatibility"


class Registry(ThreadingHTTPServer):
    """Its port makes it a host of its own to Tollgate, so its troubles touch no other scenario."""

    request_queue_size = 128

    def __init__(self, upstream: str, repository: str) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.upstream, self.repository = upstream, repository
        self.address = f"127.0.0.1:{self.server_port}"
        self.is_down = False
        self.delay = 0.0
        self.requests_a_second: int | None = None
        self.retry_after: int | None = None
        # How many requests were refused, delayed or throttled.
        self.troubled = 0
        self._turns: list[float] = []
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def recover(self) -> None:
        self.is_down, self.delay, self.requests_a_second = False, 0, None

    def throttles(self) -> bool:
        """The first request always is, so that a slow client meets a 429 too."""
        if self.requests_a_second is None:
            return False
        with self._lock:
            now = time.monotonic()
            self._turns = [it for it in self._turns if it > now - 1]
            if not self.troubled or len(self._turns) >= self.requests_a_second:
                return True
            self._turns.append(now)
            return False

    def push(self, tag: str, architecture: str, module: str | None = None) -> Image:
        """No two tags share a digest, so each costs a whole look-up."""
        fields = {"os": "linux", "architecture": architecture, "author": tag}
        config = json.dumps(fields).encode()
        digest = f"sha256:{hashlib.sha256(config).hexdigest()}"
        self._upload("POST", f"blobs/uploads/?digest={digest}", config, "application/octet-stream")
        kind = "application/vnd.oci.image.config.v1+json"
        described = {"mediaType": kind, "digest": digest, "size": len(config)}
        manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "config": described, "layers": []}
        self._upload("PUT", f"manifests/{tag}", json.dumps(manifest).encode(), MANIFEST)
        if module:
            self._attach_spec(tag, module)
        return Image(f"{self.address}/{self.repository}:{tag}", architecture, module)

    def _upload(self, method: str, path: str, body: bytes, media_type: str) -> None:
        url = f"http://{self.upstream}/v2/{self.repository}/{path}"
        request = urllib.request.Request(url, body, {"Content-Type": media_type}, method=method)
        urllib.request.urlopen(request, timeout=60).close()

    def _attach_spec(self, tag: str, module: str) -> None:
        term = {"feature": "kernel.loadedmodule", "matchExpressions": {module: {"op": "Exists"}}}
        rules = [{"name": module, "matchFeatures": [term]}]
        spec = {"version": "v1alpha1", "compatibilities": [{"rules": rules}]}
        command = [
            str(tools.program("oras")),
            *("attach", "--plain-http", "--registry-config=none.json"),
            f"--artifact-type={ARTIFACT}.v1alpha1",
            f"{self.upstream}/{self.repository}:{tag}",
            f"spec.yaml:{ARTIFACT}.spec.v1alpha1+yaml",
        ]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "spec.yaml").write_text(json.dumps(spec))
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL, timeout=60)


class Relay(BaseHTTPRequestHandler):
    """Speaks HTTP/1.0, so a request that gets no answer has its connection closed."""

    server: Registry

    def relay(self) -> None:
        registry = self.server
        is_down, delay, is_throttled = registry.is_down, registry.delay, registry.throttles()
        registry.troubled += bool(is_down or delay or is_throttled)
        with contextlib.suppress(OSError, HTTPException):
            if is_throttled:
                self.send_response_only(429)
                if registry.retry_after:
                    self.send_header("Retry-After", str(registry.retry_after))
                self.end_headers()
            elif not is_down:
                time.sleep(delay)
                self.forward()

    do_GET = do_HEAD = relay

    def forward(self) -> None:
        with contextlib.closing(HTTPConnection(self.server.upstream, timeout=60)) as upstream:
            accept = {"Accept": self.headers.get("Accept", "*/*")}
            upstream.request(self.command, self.path, headers=accept)
            response = upstream.getresponse()
            self.send_response_only(response.status)
            for name in ("Content-Type", "Content-Length", "Docker-Content-Digest"):
                if value := response.getheader(name):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.read())
