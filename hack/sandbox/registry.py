"""A registry on loopback, and images that consist of nothing but their config."""

import hashlib
import json
import urllib.request

from . import tools
from .processes import Servers, free_port

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def answers(url: str) -> bool:
    try:
        urllib.request.urlopen(url, timeout=5).close()
    except OSError:
        return False
    return True


def start(servers: Servers) -> str:
    address, blobs = f"127.0.0.1:{free_port()}", servers.state / "registry"
    blobs.mkdir()
    servers.start(
        "registry",
        tools.program("crane"),
        "registry",
        "serve",
        f"--address={address}",
        f"--disk={blobs}",
    )
    servers.wait_for("the registry", lambda: answers(f"http://{address}/v2/"))
    return address


def push(registry: str, repository: str, architecture: str, *env: str) -> str:
    """Returns the name of the image, which sets these variables."""

    def send(method: str, path: str, body: bytes, media_type: str) -> None:
        url = f"http://{registry}/v2/{repository}/{path}"
        request = urllib.request.Request(url, body, {"Content-Type": media_type}, method=method)
        urllib.request.urlopen(request, timeout=10).close()

    process = {"config": {"Env": env}} if env else {}
    config = json.dumps({"os": "linux", "architecture": architecture} | process).encode()
    digest = f"sha256:{hashlib.sha256(config).hexdigest()}"
    send("POST", f"blobs/uploads/?digest={digest}", config, "application/octet-stream")
    described = {
        "mediaType": "application/vnd.oci.image.config.v1+json",
        "digest": digest,
        "size": len(config),
    }
    manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "config": described, "layers": []}
    send("PUT", "manifests/1.0", json.dumps(manifest).encode(), MANIFEST)
    return f"{registry}/{repository}:1.0"
